#include "client/formats/tensor_names.h"

#include <string.h>

#include "common/excerpt.h"
#include "common/memory.h"
#include "common/text.h"

td_status td_tensor_name_check(const char *name, td_error *err)
{
    size_t length = name ? strlen(name) : 0;
    if (length == 0)
        return td_fail(err, TD_INVALID, "a tensor has no name");
    if (length > TD_MAX_NAME_BYTES)
        return td_fail(err, TD_LIMIT, "the name '%s' is over the limit of %d bytes",
                       td_excerpt_of_name(name).text, TD_MAX_NAME_BYTES);
    if (!td_text_is_utf8(name, length))
        return td_fail(err, TD_INVALID, "the name '%s' is not UTF-8",
                       td_excerpt_of_name(name).text);
    return TD_OK;
}

int td_tensor_names_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

td_status td_tensor_names_check_distinct(const void *items, size_t count, size_t size,
                                         td_error *err)
{
    TD_AUTO_FREE const char **names = TD_NEW_ARRAY(const char *, count);
    for (size_t i = 0; i < count; i++)
        memcpy(&names[i], (const char *)items + i * size, sizeof *names);
    qsort(names, count, sizeof *names, td_tensor_names_compare);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return td_fail(err, TD_INVALID, "two tensors are named '%s'",
                           td_excerpt_of_name(names[i]).text);
    return TD_OK;
}
