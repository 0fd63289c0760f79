#include "client/cli/destination.h"

#include <string.h>

#include "client/cli/output.h"
#include "common/memory.h"

td_status td_destination_init(td_destination *destination, const char *path, const char *format,
                              td_error *err)
{
    *destination = (td_destination){.path = path};
    /* What earlier lines of a batch printed comes first. */
    if (strcmp(path, "-") == 0)
        fflush(stdout);
    return td_file_type_choose(path, format, &destination->type, err);
}

static td_status refuse(const td_destination *destination, td_error *err)
{
    return td_fail(err, TD_INVALID, "%s: only results that are tensors can be written to a file",
                   destination->path);
}

td_status td_destination_begin(td_destination *destination, const tensord_value *result,
                               const tensord_tensor *const *tensors, size_t count, td_error *err)
{
    if (count != tensord_value_count(result))
        return refuse(destination, err);
    TD_AUTO_FREE td_array_info *infos = TD_NEW_ARRAY(td_array_info, count);
    TD_AUTO_FREE td_short_text *names = TD_NEW_ARRAY(td_short_text, count);
    for (size_t i = 0; i < count; i++) {
        if (tensors[i] != tensord_value_tensor(tensord_value_item(result, i)))
            return refuse(destination, err);
        snprintf(names[i].text, sizeof names[i].text, "%zu", i);
        infos[i] = td_tensor_info(tensors[i]);
        infos[i].name = count > 1 ? names[i].text : NULL;
    }
    return td_writer_open(destination->path, destination->type, infos, count, &destination->writer,
                          err);
}

td_status td_destination_commit(td_destination *destination, td_error *err)
{
    return destination->writer ? td_writer_commit(destination->writer, err)
                               : refuse(destination, err);
}

void td_destination_clear(td_destination *destination)
{
    td_writer_free(TD_TAKE(destination->writer));
}
