#include "daemon/dist/collectives/line.h"

#include <uthash.h>
#include <utlist.h>

typedef struct td_line {
    td_place *places;
    UT_hash_handle hh;
    char key[];
} td_line;

static td_line *find(const td_worker *worker, const char *key)
{
    td_line *line = NULL;
    HASH_FIND_STR(worker->lines, key, line);
    return line;
}

void td_line_join(td_place *place, td_request *request, const char *key)
{
    td_line *line = find(request->worker, key);
    if (!line) {
        size_t length = strlen(key);
        line = td_allocate(1, sizeof(td_line) + length + 1);
        memcpy(line->key, key, length + 1);
        HASH_ADD_KEYPTR(hh, request->worker->lines, line->key, length, line);
    }
    place->request = request;
    place->line = line;
    DL_APPEND(line->places, place);
}

void td_line_leave(td_place *place)
{
    td_line *line = TD_TAKE(place->line);
    if (!line)
        return;
    DL_DELETE(line->places, place);
    if (!line->places) {
        HASH_DEL(place->request->worker->lines, line);
        free(line);
    }
}

td_place *td_line_first(const td_worker *worker, const char *key)
{
    const td_line *line = find(worker, key);
    return line ? line->places : NULL;
}
