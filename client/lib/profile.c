/* Starts, stops and saves profiles. */
#include "client/lib/profile.h"

#include "client/lib/loop.h"
#include "client/lib/request.h"
#include "common/clock.h"
#include "common/memory.h"

#define KNOWN_FLAGS (TENSORD_PROFILE_SHAPES | TENSORD_PROFILE_MEMORY)

enum {
    WAIT_SECONDS = 5, /* for work that still runs when the profile stops */
    GRACE_SECONDS = 2,
};

/* ---- Starting and stopping */

tensord_profile *td_profile_new(tensord_client *client, uint64_t flags)
{
    tensord_profile *profile = TD_NEW(tensord_profile);
    td_id_source ids;
    td_id_source_init(&ids);
    td_id_next(&ids, profile->id);
    profile->flags = flags;
    profile->client = client ? td_client_ref(client) : NULL;
    profile->involved = TD_NEW_ARRAY(bool, client ? client->cluster->count : 0);
    return profile;
}

tensord_status tensord_profile_start(tensord_client *client, uint64_t flags,
                                     tensord_profile **profile, tensord_error *error)
{
    *profile = NULL;
    if (flags & ~(uint64_t)KNOWN_FLAGS)
        return td_export_error(error, TD_UNSUPPORTED,
                               "a flag needs a later library than " TD_VERSION);
    td_loop_lock(client);
    if (!client->profile)
        *profile = client->profile = td_profile_new(client, flags);
    td_loop_unlock(client);
    return *profile ? TENSORD_OK
                    : td_export_error(error, TD_INVALID, "the client is already being profiled");
}

const char *tensord_profile_id(const tensord_profile *profile)
{
    return profile->id;
}

tensord_future *tensord_profile_worker_async(tensord_profile *profile, const char *worker,
                                             double seconds, const tensord_options *options)
{
    tensord_future *request = td_request_new(profile->client, "profile", options);
    td_request_to(request, worker);
    Td__ProfileWorker *body =
        TD_REQUEST_BODY(request, PROFILE_WORKER, profile_worker, profile_worker);
    body->duration = td_duration(seconds);
    if (!body->duration)
        td_request_fail(request, TD_INVALID, "the period must be over 0 seconds, not %g", seconds);
    if (profile->stopping)
        td_request_fail(request, TD_INVALID, "the profile has stopped");
    if (request->deadline != TD_NO_DEADLINE)
        request->deadline += (int64_t)body->duration;
    return td_request_submit(request, &td_reply_done);
}

/* Notes the workers that have events from `*offset` on. */
static void note_workers(tensord_profile *profile, size_t *offset)
{
    const td_cluster *cluster = profile->client->cluster;
    size_t size = td_buffer_size(&profile->events.frames);
    if (size == *offset)
        return;
    ProtobufCBinaryData row = {size - *offset, td_buffer_data(&profile->events.frames) + *offset};
    *offset = size;
    uint64_t ignored = 0;
    for (ProtobufCBinaryData event; td_events_next(&row, &event, &ignored);) {
        ProtobufCBinaryData name = td_event_worker(event);
        for (size_t i = 0; name.len && i < cluster->count; i++) {
            const char *known = cluster->workers[i].name;
            profile->involved[i] |=
                strlen(known) == name.len && !memcmp(known, name.data, name.len);
        }
    }
}

static tensord_future *request_late_events(tensord_client *client, size_t worker)
{
    tensord_future *request =
        td_request_new(client, "profile", TENSORD_OPTIONS(.timeout = WAIT_SECONDS + GRACE_SECONDS));
    td_request_to(request, client->peers[worker].name);
    Td__CollectProfile *body =
        TD_REQUEST_BODY(request, COLLECT_PROFILE, collect_profile, collect_profile);
    body->patience = WAIT_SECONDS * TD_SECOND;
    return td_request_submit(request, &td_reply_done);
}

/* Fetches the events of work that outlived its request. They may name more workers to ask. One that
 * cannot be asked any longer costs only its own late events. */
static void collect(tensord_profile *profile)
{
    tensord_client *client = profile->client;
    size_t count = client->cluster->count, offset = 0;
    TD_AUTO_FREE bool *asked = TD_NEW_ARRAY(bool, count);
    TD_AUTO_FREE tensord_future **futures = TD_NEW_ARRAY(tensord_future *, count);
    for (size_t pending = 1; pending > 0;) {
        pending = 0;
        td_loop_lock(client);
        note_workers(profile, &offset);
        for (size_t i = 0; i < count; i++) {
            if (profile->involved[i] && !asked[i])
                futures[pending++] = request_late_events(client, i);
            asked[i] = profile->involved[i];
        }
        td_loop_unlock(client);
        for (size_t i = 0; i < pending; i++)
            tensord_future_finish(futures[i], NULL, NULL);
    }
}

static void detach(tensord_profile *profile)
{
    tensord_client *client = profile->client;
    if (!client)
        return;
    td_loop_lock(client);
    if (client->profile == profile)
        client->profile = NULL;
    td_loop_unlock(client);
}

void tensord_profile_stop(tensord_profile *profile)
{
    if (profile->stopping)
        return;
    profile->stopping = true;
    if (profile->client)
        collect(profile);
    detach(profile);
    profile->trace = td_trace_new(&profile->events);
    td_buffer_clear(&profile->events.frames);
}

void tensord_profile_free(tensord_profile *profile)
{
    if (!profile)
        return;
    detach(profile);
    if (profile->client)
        td_client_unref(profile->client);
    td_trace_free(profile->trace);
    td_buffer_clear(&profile->events.frames);
    free(profile->involved);
    free(profile);
}

/* ---- Results */

td_status td_profile_write(tensord_profile *profile, td_output *output, const char *path,
                           td_error *err)
{
    tensord_profile_stop(profile);
    td_trace_write(profile->trace, profile->id, td_output_stream(output));
    return td_output_commit(output, err) == TD_OK ? TD_OK : td_error_prefix(err, "%s", path);
}

td_status td_profile_open_file(const char *path, td_output **output, td_error *err)
{
    if (!path || !*path)
        return td_fail(err, TD_INVALID, "the profile needs a file's name");
    size_t length = strlen(path);
    bool gzip = length > 3 && strcmp(path + length - 3, ".gz") == 0;
    return td_output_open(path, gzip, output, err) == TD_OK ? TD_OK
                                                            : td_error_prefix(err, "%s", path);
}

tensord_status tensord_profile_save(tensord_profile *profile, const char *path,
                                    tensord_error *error)
{
    td_error err;
    td_output *output = NULL;
    td_status status = td_profile_open_file(path, &output, &err);
    if (status == TD_OK)
        status = td_profile_write(profile, output, path, &err);
    td_output_free(output);
    return status == TD_OK ? TENSORD_OK : td_export_error(error, status, err.message);
}

static tensord_value seconds_field(const char *key, uint64_t nanoseconds)
{
    return (tensord_value){
        .kind = TENSORD_KIND_REAL, .key = key, .real = (double)nanoseconds / 1e9};
}

tensord_value *tensord_profile_summary(tensord_profile *profile)
{
    tensord_profile_stop(profile);
    const td_trace *trace = profile->trace;
    td_result *result = td_result_new();
    tensord_value list = {.key = "summary"};
    tensord_value *items = td_result_set_list(result, &list, trace->row_count);
    for (size_t i = 0; i < trace->row_count; i++) {
        const td_summary_row *row = &trace->rows[i];
        const tensord_value fields[] = {
            row->worker ? td_text_value(result, "worker", row->worker)
                        : (tensord_value){.key = "worker"},
            td_text_value(result, "category", row->category->text),
            td_text_value(result, "name", row->name->text),
            td_integer_value("count", (int64_t)row->count),
            seconds_field("self_time", row->self_time),
            seconds_field("total_time", row->total_time),
            td_integer_value("bytes", (int64_t)row->bytes),
        };
        td_result_set_map(result, &items[i], fields, TD_COUNT(fields));
    }
    const tensord_value fields[] = {
        td_text_value(result, "id", profile->id),
        td_integer_value("events", (int64_t)trace->shown_count),
        td_integer_value("dropped", (int64_t)trace->dropped),
        list,
    };
    td_result_set_map(result, &result->root, fields, TD_COUNT(fields));
    return &result->root;
}
