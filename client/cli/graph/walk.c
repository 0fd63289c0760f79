#include "client/cli/graph/walk.h"

#include <inttypes.h>
#include <unistd.h>

#include "client/cli/listing.h"
#include "client/cli/output.h"
#include "common/clock.h"
#include "common/memory.h"

enum {
    BATCH = 256,    /* nodes that one request starts from */
    HORIZON = 4096, /* how far ahead they are looked for */
    SHOWN_INPUTS = 4,
};

td_vertex *td_walk_vertex(td_walk *walk, const char *id)
{
    size_t length = strlen(id);
    td_vertex *vertex = NULL;
    HASH_FIND(hh, walk->vertices, id, length, vertex);
    if (!vertex) {
        vertex = td_allocate(1, sizeof *vertex + length + 1);
        memcpy(vertex->id, id, length + 1);
        HASH_ADD_KEYPTR(hh, walk->vertices, vertex->id, length, vertex);
    }
    return vertex;
}

static void take_node(td_walk *walk, const tensord_value *node)
{
    td_vertex *vertex = td_walk_vertex(walk, td_field_text(node, "id"));
    if (vertex->described)
        return;
    vertex->described = true;
    const tensord_value *next = tensord_value_find(node, "next_functions");
    for (size_t i = 0; i < tensord_value_count(next); i++)
        td_walk_vertex(walk, td_field_text(tensord_value_item(next, i), "node"));
    const tensord_value *partners = tensord_value_find(node, "partners");
    for (size_t i = 0; i < tensord_value_count(partners); i++)
        td_walk_vertex(walk, td_item_text(partners, i));
    walk->truncated |= tensord_value_boolean(tensord_value_find(node, "truncated"));
    walk->visit(walk, vertex, node);
    walk->count++;
}

static td_status take_page(td_walk *walk, td_job *job, tensord_ref *const *starts, size_t count,
                           uint64_t token, td_error *err)
{
    uint32_t limit = (uint32_t)TD_MIN(walk->limit - walk->count, (size_t)UINT32_MAX);
    TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
    TD_TRY(td_session_finish(job->session,
                             tensord_describe_nodes_async(job->session->client, starts, count,
                                                          limit, token, &job->options),
                             &page, err));
    size_t before = walk->count;
    for (size_t i = 0; i < tensord_value_count(page) && walk->count < walk->limit; i++)
        take_node(walk, tensord_value_item(page, i));
    if (walk->count == before)
        return td_fail(err, TD_FAILED, "%s: graph: the response has no new node",
                       tensord_ref_worker(starts[0]));
    return td_session_flush(job->session, err);
}

/* Asks about `first`, and about the nodes of its worker that wait behind it. */
static td_status go_on(td_walk *walk, td_job *job, const td_vertex *first, uint64_t token,
                       td_error *err)
{
    tensord_ref *starts[BATCH];
    size_t count = 0, prefix = strcspn(first->id, ":") + 1;
    td_status status = TD_OK;
    const td_vertex *v = first;
    for (int i = 0; v && i < HORIZON && count < BATCH && status == TD_OK; i++, v = v->hh.next) {
        if (v->described || strncmp(v->id, first->id, prefix) != 0)
            continue;
        tensord_error error;
        status = td_error_import(
            tensord_ref_parse(job->session->client, v->id, &starts[count], &error), &error, err);
        count += status == TD_OK;
    }
    if (status == TD_OK && count > 0)
        status = take_page(walk, job, starts, count, token, err);
    while (count > 0)
        tensord_ref_release(starts[--count]);
    return status;
}

td_status td_walk_run(td_walk *walk, td_job *job, tensord_ref *root, td_error *err)
{
    /* Two walks with the same token would only need more requests. */
    uint64_t token = (uint64_t)td_now() ^ ((uint64_t)getpid() << 40);
    TD_TRY(take_page(walk, job, &root, 1, token, err));
    for (const td_vertex *v = walk->vertices; v && walk->count < walk->limit;) {
        if (v->described)
            v = v->hh.next;
        else
            TD_TRY(go_on(walk, job, v, token, err));
    }
    return TD_OK;
}

bool td_walk_is_complete(const td_walk *walk)
{
    return !walk->truncated && walk->count == HASH_COUNT(walk->vertices);
}

void td_walk_clear(td_walk *walk)
{
    TD_HASH_DRAIN(vertex, walk->vertices) {
        free(vertex->shown);
        free(vertex);
    }
}

void td_node_print_inputs(FILE *out, const tensord_value *node)
{
    const tensord_value *inputs = tensord_value_find(node, "inputs");
    size_t count = tensord_value_count(inputs);
    for (size_t i = 0; i < count && i < SHOWN_INPUTS; i++) {
        const tensord_value *input = tensord_value_item(inputs, i);
        const tensord_value *shape = tensord_value_find(input, "shape");
        fprintf(out, "%s%s[", i ? " " : "", td_field_text(input, "dtype"));
        for (size_t d = 0; d < tensord_value_count(shape); d++)
            fprintf(out, "%s%" PRId64, d ? "," : "",
                    tensord_value_integer(tensord_value_item(shape, d)));
        const char *device = td_field_text(input, "device");
        fprintf(out, strcmp(device, "cpu") == 0 ? "]" : "]@%s", device);
    }
    if (count > SHOWN_INPUTS)
        fprintf(out, " and %zu more", count - SHOWN_INPUTS);
}

void td_node_print_note(FILE *out, const tensord_value *item)
{
    const char *key = tensord_value_key(item);
    if (td_identifier_length(key) == strlen(key))
        fputs(key, out);
    else
        td_print_json_string(out, key);
    fputc('=', out);
    td_value_print(out, TD_PRINT_JSON, item);
}
