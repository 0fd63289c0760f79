#include "client/cli/complete/candidates.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/complete/live.h"
#include "common/dtype.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    MOST_CANDIDATES = 2000
};

/* A worker's text may hold anything, and would go to a terminal. */
static bool is_printable(const char *text)
{
    TD_AUTO_FREE char *visible = td_text_visible(text, false);
    return strcmp(visible, text) == 0;
}

bool td_candidates_are_full(const td_candidates *candidates)
{
    return candidates->count == MOST_CANDIDATES;
}

void td_candidates_add(td_candidates *candidates, const char *word, const char *about)
{
    const char *typed = td_candidates_typed(candidates);
    if (strncmp(word, typed, strlen(typed)) != 0 || !is_printable(word) ||
        td_candidates_are_full(candidates))
        return;
    bool described = about && *about && is_printable(about);
    printf("%.*s%s%s%s\n", (int)candidates->prefix_length, candidates->position->word, word,
           described ? "\t" : "", described ? about : "");
    candidates->count++;
}

static void add_each(td_candidates *candidates, const char *words)
{
    TD_AUTO_FREE char *copy = td_strdup(words);
    for (char *rest = copy; rest;)
        td_candidates_add(candidates, strsep(&rest, " "), NULL);
}

static void complete_commands(td_candidates *candidates)
{
    const char *family = candidates->position->family;
    char last[32] = "";
    for (const td_command_row *row = candidates->position->table; row->command; row++) {
        const char *name = family ? td_command_member(row->command, family) : row->command->name;
        if (!name)
            continue;
        char first[sizeof last];
        snprintf(first, sizeof first, "%.*s", (int)strcspn(name, " "), name);
        if (strcmp(first, last) != 0)
            td_candidates_add(candidates, first,
                              strchr(name, ' ') ? row->heading : row->command->summary);
        memcpy(last, first, sizeof last);
    }
}

static void complete_options(td_candidates *candidates)
{
    const td_command *command = candidates->position->command;
    td_flag_set set = TD_COMMON_FLAGS | (command ? command->flags : 0);
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        if (set & TD_BIT(flag))
            td_candidates_add(candidates, td_flags[flag].name, td_flags[flag].summary);
    }
}

static void complete_dtypes(td_candidates *candidates)
{
    for (td_dtype dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++)
        td_candidates_add(candidates, td_dtype_name(dtype), NULL);
}

static void complete_optimizers(td_candidates *candidates)
{
    add_each(candidates, "sgd adam adamw nadam radam adagrad adadelta adamax rmsprop rprop "
                         "adafactor muon");
}

static void complete_argument(td_candidates *candidates)
{
    if (strncmp(td_candidates_typed(candidates), "ref:", 4) == 0)
        candidates->prefix_length += 4;
    td_complete_references(candidates);
    if (strncmp(candidates->position->word, "dtype=", 6) == 0)
        complete_dtypes(candidates);
    if (candidates->prefix_length == 0 && !strchr(candidates->position->word, ':'))
        td_complete_keywords(candidates);
}

/* By placeholder. A command that uses these in its usage line needs nothing more. */
static const struct source {
    const char *placeholder;
    void (*add)(td_candidates *candidates);
} sources[] = {
    {"ARG", complete_argument},         {"COMMAND", complete_commands},
    {"DTYPE", complete_dtypes},         {"FUNCTION", td_complete_functions},
    {"HOOK", td_complete_hooks},        {"ID", td_complete_contexts},
    {"NODE", td_complete_references},   {"OP", td_complete_ops},
    {"OPTIMIZER", complete_optimizers}, {"OPTION", complete_options},
    {"REF", td_complete_references},    {"SOURCE", td_complete_workers},
    {"TAG", td_complete_tags},          {"WORKER", td_complete_workers},
};

/* What the shell is to add by itself. */
static const char *shells_part(td_candidates *candidates)
{
    const char *wanted = candidates->position->wanted;
    if (strcmp(wanted, "PROGRAM") == 0)
        return "programs";
    if (strcmp(wanted, "DIR") == 0)
        return "folders";
    if (strncmp(wanted, "FILE", 4) == 0 || strstr(wanted, ".conf"))
        return "files";
    /* No name has either of these. */
    for (const char *c = td_candidates_typed(candidates); *c; c++) {
        if (*c == ',' || *c == '=')
            candidates->prefix_length = (size_t)(c + 1 - candidates->position->word);
    }
    if (strcmp(wanted, "ARG") != 0 || *td_candidates_typed(candidates) != '@')
        return NULL;
    candidates->prefix_length++;
    return "files";
}

void td_candidates_print(td_candidates *candidates)
{
    const td_position *position = candidates->position;
    candidates->prefix_length = position->prefix_length;
    const char *part = is_printable(position->word) ? shells_part(candidates) : "words";
    if (part) {
        printf("%s\t%.*s\n", part, (int)candidates->prefix_length, position->word);
        return;
    }
    puts("words\t");
    if (position->flag != TD_FLAG_END && td_flags[position->flag].choices) {
        add_each(candidates, td_flags[position->flag].choices);
        return;
    }
    TD_AUTO_FREE char *wanted = td_strdup(position->wanted);
    for (char *rest = wanted; rest;) {
        const char *placeholder = strsep(&rest, "|,");
        for (const struct source *s = sources; s < sources + TD_COUNT(sources); s++) {
            if (strcmp(s->placeholder, placeholder) == 0)
                s->add(candidates);
        }
    }
}
