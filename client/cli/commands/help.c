#include <ctype.h>
#include <string.h>

#include "client/cli/job.h"
#include "common/memory.h"

static void print_flags(const char *heading, td_flag_set set)
{
    if (set)
        printf("\n%s:\n", heading);
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        const td_flag_info *info = &td_flags[flag];
        if (!(set & TD_BIT(flag)))
            continue;
        char letter[] = {'-', info->letter, ',', ' ', '\0'};
        TD_AUTO_FREE char *form = td_format("%s%s %s", info->letter ? letter : "", info->name,
                                            info->value ? info->value : "");
        printf("  %-20s %s\n", form, info->summary);
    }
}

static void print_examples(const char *lines)
{
    puts("\nExamples:");
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        printf("  %.*s\n", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static void print_overview(const td_command_row *table)
{
    puts("Usage: tensorctl COMMAND [ARGUMENT...] [OPTION...]\n\n"
         "Runs tensor ops on tensord workers, and backward passes across them.");
    const char *heading = "";
    for (const td_command_row *row = table; row->command; row++) {
        if (strcmp(heading, row->heading) != 0)
            printf("\n%s:\n", heading = row->heading);
        printf("  %-20s %s\n", row->command->name, row->command->summary);
    }
    print_flags("Options of every command", TD_COMMON_FLAGS);
    print_examples("eval \"$(tensorctl up 2)\"\n"
                   "tensorctl call w0 add '[1,2]' '[10,20]'\n"
                   "tensorctl help remote\n"
                   "tensorctl down");
    puts("\nExit codes:\n"
         "  0 done, 1 failed, 2 invalid usage or input, 3 not found, 4 unreachable or\n"
         "  worker lost, 5 timed out, 6 denied, 7 over a limit, 8 unsupported");
}

static void print_command(const td_command *command)
{
    printf("Usage: tensorctl %s %s\n\n%c%s.\n", command->name, command->usage,
           toupper(command->summary[0]), command->summary + 1);
    if (command->details)
        printf("\n%s\n", command->details);
    print_flags("Options", command->flags);
    print_flags("Options of every command", TD_COMMON_FLAGS);
    print_examples(command->examples);
}

static void print_family(const td_command_row *table, const char *family)
{
    puts("Usage:");
    for (const td_command_row *row = table; row->command; row++) {
        if (td_command_member(row->command, family))
            printf("  tensorctl %s %s\n      %s\n", row->command->name, row->command->usage,
                   row->command->summary);
    }
}

static void print_json_field(const char *before, const char *key, const char *text)
{
    printf("%s\"%s\": ", before, key);
    if (text)
        td_print_json_string(stdout, text);
    else
        fputs("null", stdout);
}

/* All that the help knows, for what is made from it: man pages, completions and tests. */
static void print_json(const td_command_row *row)
{
    const td_command *command = row->command;
    print_json_field("{", "name", command->name);
    print_json_field(", ", "group", row->heading);
    print_json_field(", ", "usage", command->usage);
    print_json_field(", ", "summary", command->summary);
    print_json_field(", ", "details", command->details);
    print_json_field(", ", "examples", command->examples);
    const char *before = ", \"options\": [{";
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        const td_flag_info *info = &td_flags[flag];
        if (!((command->flags | TD_COMMON_FLAGS) & TD_BIT(flag)))
            continue;
        print_json_field(before, "name", info->name);
        print_json_field(", ", "short", info->letter ? (char[]){'-', info->letter, '\0'} : NULL);
        print_json_field(", ", "value", info->value);
        print_json_field(", ", "summary", info->summary);
        before = "}, {";
    }
    fputs("}]}", stdout);
}

static void print_json_list(const td_command_row *table, const td_command *only)
{
    const char *before = "[";
    for (const td_command_row *row = table; row->command; row++) {
        if (only && only != row->command)
            continue;
        fputs(before, stdout);
        print_json(row);
        before = ", ";
    }
    puts("]");
}

static td_status run(td_job *job, td_error *err)
{
    const td_command_row *table = job->line.table;
    const td_command *command = NULL;
    size_t used = 0;
    if (td_job_flag(job, TD_FLAG_VERSION)) {
        printf(job->json ? "{\"version\": \"%s\"}\n" : "tensorctl %s\n", tensord_version());
        return TD_OK;
    }
    if (job->line.count == 1 && !job->json &&
        td_command_is_family(table, td_job_argument(job, 0))) {
        print_family(table, td_job_argument(job, 0));
        return TD_OK;
    }
    if (job->line.count > 0)
        TD_TRY(td_command_find(table, job->line.arguments, job->line.count, &command, &used, err));
    if (job->json)
        print_json_list(table, command);
    else if (command)
        print_command(command);
    else
        print_overview(table);
    return TD_OK;
}

const td_command td_command_help = {
    .name = "help",
    .usage = "[COMMAND]",
    .summary = "show a command's options and examples",
    .examples = "tensorctl help batch\n"
                "tensorctl help context new",
    .most = 2,
    .traits = TD_OFFLINE | TD_RUNS_ALONE,
    .run = run,
};
