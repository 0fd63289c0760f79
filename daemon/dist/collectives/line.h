/* Lines of requests that wait for each other, in order of arrival, under any key. Loop thread only.
 */
#pragma once

#include "daemon/dist/request.h"

/* A command object embeds it, zeroed. */
typedef struct td_place td_place;
struct td_place {
    td_request *request;
    struct td_line *line; /* NULL unless it is in one */
    td_place *prev, *next;
};

void td_line_join(td_place *place, td_request *request, const char *key);
void td_line_leave(td_place *place); /* does nothing unless it is in one */

/* NULL if the line is empty. The rest follow by `next`. */
td_place *td_line_first(const td_worker *worker, const char *key);
