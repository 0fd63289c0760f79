#include "client/cli/complete/offers.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/complete/live.h"
#include "common/dtype.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    MOST_OFFERS = 2000
};

/* A worker's text may hold anything, and would go to a terminal. */
static bool is_printable(const char *text)
{
    size_t left = strlen(text);
    if (!td_text_is_utf8(text, left))
        return false;
    while (left > 0) {
        uint32_t character = 0;
        size_t size = td_utf8_read(text, left, &character);
        if (td_character_is_control(character))
            return false;
        text += size;
        left -= size;
    }
    return true;
}

bool td_offers_are_full(const td_offers *offers)
{
    return offers->count == MOST_OFFERS;
}

void td_offer(td_offers *offers, const char *word, const char *about)
{
    const char *typed = td_offers_typed(offers);
    if (strncmp(word, typed, strlen(typed)) != 0 || !is_printable(word) ||
        td_offers_are_full(offers))
        return;
    bool described = about && *about && is_printable(about);
    printf("%.*s%s%s%s\n", (int)offers->lead, offers->place->word, word, described ? "\t" : "",
           described ? about : "");
    offers->count++;
}

static void offer_each(td_offers *offers, const char *words)
{
    TD_AUTO_FREE char *copy = td_strdup(words);
    for (char *rest = copy; rest;)
        td_offer(offers, strsep(&rest, " "), NULL);
}

static void offer_commands(td_offers *offers)
{
    const char *family = offers->place->family;
    char last[32] = "";
    for (const td_command_row *row = offers->place->table; row->command; row++) {
        const char *name = family ? td_command_member(row->command, family) : row->command->name;
        if (!name)
            continue;
        char first[sizeof last];
        snprintf(first, sizeof first, "%.*s", (int)strcspn(name, " "), name);
        if (strcmp(first, last) != 0)
            td_offer(offers, first, strchr(name, ' ') ? row->heading : row->command->summary);
        memcpy(last, first, sizeof last);
    }
}

static void offer_options(td_offers *offers)
{
    const td_command *command = offers->place->command;
    td_flag_set set = TD_COMMON_FLAGS | (command ? command->flags : 0);
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        if (set & TD_BIT(flag))
            td_offer(offers, td_flags[flag].name, td_flags[flag].summary);
    }
}

static void offer_dtypes(td_offers *offers)
{
    for (td_dtype dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++)
        td_offer(offers, td_dtype_name(dtype), NULL);
}

static void offer_optimizers(td_offers *offers)
{
    offer_each(offers, "sgd adam adamw adagrad adadelta adamax rmsprop rprop");
}

static void offer_argument(td_offers *offers)
{
    if (strncmp(td_offers_typed(offers), "ref:", 4) == 0)
        offers->lead += 4;
    td_offer_references(offers);
    if (strncmp(offers->place->word, "dtype=", 6) == 0)
        offer_dtypes(offers);
    if (offers->lead == 0 && !strchr(offers->place->word, ':'))
        td_offer_keywords(offers);
}

/* By placeholder. A command that uses these in its usage line needs nothing more. */
static const struct source {
    const char *placeholder;
    void (*offer)(td_offers *offers);
} sources[] = {
    {"ARG", offer_argument},          {"COMMAND", offer_commands},  {"DTYPE", offer_dtypes},
    {"FUNCTION", td_offer_functions}, {"HOOK", td_offer_hooks},     {"ID", td_offer_contexts},
    {"NODE", td_offer_references},    {"OP", td_offer_ops},         {"OPTIMIZER", offer_optimizers},
    {"OPTION", offer_options},        {"REF", td_offer_references}, {"SOURCE", td_offer_workers},
    {"TAG", td_offer_tags},           {"WORKER", td_offer_workers},
};

/* What the shell is to add by itself. */
static const char *shells_part(td_offers *offers)
{
    const char *wanted = offers->place->wanted;
    if (strcmp(wanted, "PROGRAM") == 0)
        return "programs";
    if (strcmp(wanted, "DIR") == 0)
        return "folders";
    if (strncmp(wanted, "FILE", 4) == 0 || strstr(wanted, ".conf"))
        return "files";
    /* No name has either of these. */
    for (const char *c = td_offers_typed(offers); *c; c++) {
        if (*c == ',' || *c == '=')
            offers->lead = (size_t)(c + 1 - offers->place->word);
    }
    if (strcmp(wanted, "ARG") != 0 || *td_offers_typed(offers) != '@')
        return NULL;
    offers->lead++;
    return "files";
}

void td_offers_print(td_offers *offers)
{
    const td_place *place = offers->place;
    offers->lead = place->lead;
    const char *part = is_printable(place->word) ? shells_part(offers) : "words";
    if (part) {
        printf("%s\t%.*s\n", part, (int)offers->lead, place->word);
        return;
    }
    puts("words\t");
    if (place->flag != TD_FLAG_END && td_flags[place->flag].choices) {
        offer_each(offers, td_flags[place->flag].choices);
        return;
    }
    TD_AUTO_FREE char *wanted = td_strdup(place->wanted);
    for (char *rest = wanted; rest;) {
        const char *placeholder = strsep(&rest, "|,");
        for (const struct source *s = sources; s < sources + TD_COUNT(sources); s++) {
            if (strcmp(s->placeholder, placeholder) == 0)
                s->offer(offers);
        }
    }
}
