/* A .pt2 file as a zip archive: its members, by their paths below the top folder. */
#pragma once

#include "client/formats/zip_read.h"
#include "common/pool.h"

typedef struct td_pt2_member {
    char *name;
    td_zip_record record;
} td_pt2_member;

/* Starts zeroed. */
typedef struct td_pt2_members {
    td_input *file;
    td_region region;
    td_pt2_member *items; /* sorted by name */
    size_t count, capacity;
    td_pool pool;
} td_pt2_members;

/* Refuses all that is not a .pt2 archive, and says what it is instead if that shows. The caller
 * clears `*members` even after a failure. */
td_status td_pt2_members_open(const char *path, td_pt2_members *members, td_error *err);
void td_pt2_members_clear(td_pt2_members *members);

/* NULL if there is none. */
const td_pt2_member *td_pt2_member_find(const td_pt2_members *members, const char *name);

/* The first whose name matches a pattern of fnmatch(), or NULL. `count` may be NULL. */
const td_pt2_member *td_pt2_member_match(const td_pt2_members *members, const char *pattern,
                                         size_t *count);

/* Reads all of a member that holds text. The caller frees `*text`. */
td_status td_pt2_member_text(const td_pt2_members *members, const td_pt2_member *member,
                             char **text, td_error *err);

/* Counts the storages in a member that torch.save() wrote, from its zip directory alone. */
td_status td_pt2_count_storages(const td_pt2_members *members, const td_pt2_member *member,
                                size_t *count, td_error *err);

/* Fails, and says that the archive has the layout of an earlier PyTorch. */
td_status td_pt2_refuse_older(td_error *err);
