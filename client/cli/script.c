#include "client/cli/script.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/file.h"
#include "common/memory.h"
#include "common/names.h"
#include "common/text.h"

td_status td_script_read(td_job *job, const char *path, char **source, td_error *err)
{
    if (strcmp(path, "-") != 0)
        return td_file_read_text(path, source, err);
    if (job->session->input_taken)
        return td_fail(err, TD_INVALID, "standard input is already being read");
    job->session->input_taken = true;
    TD_AUTO_FREE char *bytes = td_allocate(TD_MAX_TEXT_FILE_BYTES + 1, 1);
    size_t size = fread(bytes, 1, TD_MAX_TEXT_FILE_BYTES + 1, stdin);
    if (ferror(stdin))
        return td_fail(err, TD_FAILED, "standard input: %s", td_system_text(errno).text);
    if (size > TD_MAX_TEXT_FILE_BYTES)
        return td_fail(err, TD_LIMIT, "standard input has over %d bytes", TD_MAX_TEXT_FILE_BYTES);
    if (td_text_decode(bytes, size, source, NULL, err) != TD_OK)
        return td_error_prefix(err, "standard input");
    return TD_OK;
}

char *td_script_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    char *name = td_strdup(strcmp(path, "-") == 0 ? "stdin" : slash ? slash + 1 : path);
    for (char *c = name; (c = strpbrk(c, " ,="));)
        *c = '_';
    td_error ignored;
    if (td_name_check(name, &ignored) == TD_OK)
        return name;
    free(name);
    return td_strdup("script");
}
