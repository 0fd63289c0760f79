/* One collective, with this client acting for every member. */
#pragma once

#include "client/cli/job.h"
#include "common/groups.h"
#include "common/memory.h"

/* Start with it zeroed. It borrows all that it points to. */
typedef struct td_members {
    tensord_collective collective;
    size_t count;
    const char *workers[TD_MAX_MEMBERS];
    tensord_ref *inputs[TD_MAX_MEMBERS]; /* NULL for none */
    const int64_t *splits[TD_MAX_MEMBERS];
} td_members;

/* Waits for all the members, and then prints or promises their results. After a failure there are
 * none, and every name has the value that it had. */
td_status td_members_run(td_job *job, const td_members *members, td_error *err);

TD_DEFINE_CLEANUP(td_group_cleanup, tensord_group *, tensord_group_free)
