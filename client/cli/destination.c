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

typedef struct naming {
    const tensord_tensor *const *tensors;
    td_array_info *infos;
    size_t count, named;
} naming;

/* Names each tensor by its path, such as "hidden_states.0". False if there is anything else, but
 * for a null inside a list or a map. Recursion is bounded by TENSORD_MAX_DEPTH. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool name_items(naming *n, const tensord_value *whole, const char *path, bool nested)
{
    for (size_t i = 0; i < tensord_value_count(whole); i++) {
        const tensord_value *item = tensord_value_item(whole, i);
        tensord_kind kind = tensord_value_kind(item);
        TD_AUTO_FREE char *name = tensord_value_kind(whole) == TENSORD_KIND_MAP
                                      ? td_format("%s%s", path, tensord_value_key(item))
                                      : td_format("%s%zu", path, i);
        if (kind == TENSORD_KIND_LIST || kind == TENSORD_KIND_MAP) {
            bool is_all = !nested && tensord_value_count(whole) == 1;
            TD_AUTO_FREE char *prefix = is_all ? td_strdup("") : td_format("%s.", name);
            if (!name_items(n, item, prefix, true))
                return false;
        } else if (n->named < n->count && tensord_value_tensor(item) == n->tensors[n->named]) {
            n->infos[n->named] = td_tensor_info(n->tensors[n->named]);
            n->infos[n->named++].name = nested || n->count > 1 ? TD_TAKE(name) : NULL;
        } else if (!nested || kind != TENSORD_KIND_NULL) {
            return false;
        }
    }
    return true;
}

td_status td_destination_begin(td_destination *destination, const tensord_value *result,
                               const tensord_tensor *const *tensors, size_t count, td_error *err)
{
    TD_AUTO_FREE td_array_info *infos = TD_NEW_ARRAY(td_array_info, count);
    naming n = {tensors, infos, count};
    td_status status = name_items(&n, result, "", false) && n.named == count
                           ? td_writer_open(destination->path, destination->type, infos, count,
                                            &destination->writer, err)
                           : refuse(destination, err);
    for (size_t i = 0; i < n.named; i++)
        free((void *)infos[i].name);
    return status;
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
