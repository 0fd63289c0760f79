/* One export: its graph's text, and where each of its tensors lies in the archive. */
#pragma once

#include "client/model/archive/members.h"
#include "common/array_info.h"

typedef enum td_tensor_role {
    TD_PARAMETER,
    TD_BUFFER,
    TD_UNSAVED_BUFFER, /* it is not persistent, and so not in state_dict() */
    TD_CONSTANT,
} td_tensor_role;

typedef struct td_export_tensor {
    td_array_info info; /* with the export's name for it */
    td_tensor_role role;
    bool trainable;
    /* NULL if the archive has no data for it, as on the meta device, or if it is empty. */
    const td_pt2_member *storage;
    /* In elements. A dimension of size 1 has stride 0, and `end` is one past the last element. */
    int64_t offset, end, strides[TD_MAX_RANK];
} td_export_tensor;

/* Starts zeroed. */
typedef struct td_export {
    const char *path;
    td_pt2_members members;
    bool big_endian;
    char *graph;
    td_export_tensor *tensors; /* in the archive's order */
    size_t count, capacity;
    struct td_export_name *names;
} td_export;

/* Borrows `path`. The caller clears `*export` even after a failure. */
td_status td_export_open(const char *path, td_export *export, td_error *err);
void td_export_clear(td_export *export);

/* NULL if there is none. */
td_export_tensor *td_export_find(const td_export *export, const char *name);

static inline bool td_role_is_saved(td_tensor_role role)
{
    return role == TD_PARAMETER || role == TD_BUFFER;
}
