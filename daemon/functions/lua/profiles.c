/* td.profile and td.span. */
#include "common/profile/trace.h"
#include "daemon/functions/lua/api.h"
#include "daemon/task/span.h"

/* Once it has stopped, its user value has the events, which so count as the script's memory. */
typedef struct profile_object {
    td_lua_object object;
    td_recording *recording, *before; /* while it runs */
    char id[TD_PROFILE_ID_SIZE];
    uint64_t dropped;

    /* While an executor makes a result. */
    bool busy, wants_text;
    td_events events;
    td_trace *trace;
    char *text;
    size_t text_size;
} profile_object;

static const td_lua_class profile_class, span_class;

static void end_recording(td_lua_object *object)
{
    profile_object *p = (profile_object *)object;
    if (p->recording)
        td_recording_close(p->recording);
    td_recording_unref(TD_TAKE(p->recording));
    td_recording_unref(TD_TAKE(p->before));
}

static void free_result(td_lua_object *object)
{
    profile_object *p = (profile_object *)object;
    td_buffer_clear(&p->events.frames);
    td_trace_free(TD_TAKE(p->trace));
    free(TD_TAKE(p->text));
}

static int stop(lua_State *L)
{
    profile_object *p = td_lua_object_check(L, 1, &profile_class, "the object of stop");
    if (!p->recording)
        return 0;
    const td_events *events = &p->recording->events;
    size_t size = td_buffer_size(&events->frames);
    p->dropped = events->dropped;
    lua_pushlstring(L, size ? (const char *)td_buffer_data(&events->frames) : "", size);
    lua_setiuservalue(L, 1, 1);
    if (td_lua_task(L)->recording == p->recording)
        td_task_record(td_lua_task(L), p->before);
    end_recording(&p->object);
    return 0;
}

/* ---- Results */

static td_status make_result(void *self, td_error *err)
{
    profile_object *p = self;
    p->trace = td_trace_new(&p->events);
    if (!p->wants_text)
        return TD_OK;
    FILE *out = open_memstream(&p->text, &p->text_size);
    if (out)
        td_trace_write(p->trace, p->id, out);
    return out && fclose(out) == 0 ? TD_OK : td_fail(err, TD_LIMIT, "no memory for the trace");
}

static void set_text(lua_State *L, const char *key, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, key);
}

static void set_count(lua_State *L, const char *key, uint64_t count)
{
    lua_pushinteger(L, (lua_Integer)count);
    lua_setfield(L, -2, key);
}

static void set_seconds(lua_State *L, const char *key, uint64_t nanoseconds)
{
    lua_pushnumber(L, (double)nanoseconds / 1e9);
    lua_setfield(L, -2, key);
}

static void push_summary(lua_State *L, const profile_object *p)
{
    lua_newtable(L);
    set_text(L, "id", p->id);
    set_count(L, "events", p->trace->shown_count);
    set_count(L, "dropped", p->trace->dropped);
    lua_newtable(L);
    for (size_t i = 0; i < p->trace->row_count; i++) {
        const td_summary_row *row = &p->trace->rows[i];
        lua_newtable(L);
        set_text(L, "worker", row->worker);
        set_text(L, "category", row->category->text);
        set_text(L, "name", row->name->text);
        set_count(L, "count", row->count);
        set_seconds(L, "self_time", row->self_time);
        set_seconds(L, "total_time", row->total_time);
        set_count(L, "bytes", row->bytes);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "summary");
}

static int push_result(lua_State *L)
{
    const profile_object *p = lua_touserdata(L, 1);
    if (p->wants_text)
        lua_pushlstring(L, p->text, p->text_size);
    else
        push_summary(L, p);
    return 1;
}

/* Protected, since the script's memory limit does not count what is freed here. */
static int return_result(lua_State *L, int code, lua_KContext unused)
{
    profile_object *p = td_lua_object_check(L, 1, &profile_class, "the profile");
    lua_pushcfunction(L, push_result);
    lua_pushlightuserdata(L, p);
    code = lua_pcall(L, 1, 1, 0);
    free_result(&p->object);
    p->busy = false;
    td_lua_check_slice(L);
    return code == LUA_OK ? 1 : lua_error(L);
}

static int start_result(lua_State *L, bool wants_text)
{
    stop(L);
    profile_object *p = td_lua_object_check(L, 1, &profile_class, "the profile");
    td_lua_check_can_wait(L);
    if (p->busy)
        td_lua_fail(L, TD_INVALID, "another script is reading this profile");
    size_t size = 0;
    lua_getiuservalue(L, 1, 1);
    const char *frames = lua_tolstring(L, -1, &size);
    p->events.dropped = p->dropped;
    td_events_add(&p->events, (const uint8_t *)frames, size, SIZE_MAX);
    p->busy = true;
    p->wants_text = wants_text;
    td_task_offload(td_lua_task(L), make_result, NULL, p);
    return lua_yieldk(L, 0, 0, return_result);
}

static int summary(lua_State *L)
{
    return start_result(L, false);
}

static int trace(lua_State *L)
{
    return start_result(L, true);
}

static const td_lua_class profile_class = {
    .name = "profile",
    .size = sizeof(profile_object),
    .methods = TD_LUA_FUNCTIONS({"stop", stop}, {"summary", summary}, {"trace", trace}),
    .metamethods = TD_LUA_FUNCTIONS({"__close", stop}),
    .detach = end_recording,
    .release = free_result,
};

static int start_profile(lua_State *L)
{
    enum {
        MAX_NESTING = 8
    };
    td_lua_check_options(L, 1, (const char *const[]){"shapes", "memory", NULL});
    td_task *task = td_lua_task(L);
    int depth = 0;
    for (const td_recording *outer = task->recording; outer; outer = outer->outer)
        depth++;
    if (depth >= MAX_NESTING)
        td_lua_fail(L, TD_LIMIT, "%d profiles are running; stop them, the last first", depth);
    char id[TD_ID_SIZE];
    Td__Profiling settings = TD__PROFILING__INIT;
    td_id_next(&td_lua_store(L)->ids, id);
    settings.id = id;
    settings.shapes = td_lua_flag_option(L, 1, "shapes");
    settings.memory = td_lua_flag_option(L, 1, "memory");
    profile_object *p = td_lua_object_new(L, &profile_class);
    p->before = td_recording_ref(task->recording);
    p->recording = td_recording_new(td_lua_task(L)->scheduler, &settings, p->before);
    td_event_copy_text(p->id, sizeof p->id, td_recording_part(p->recording, 0).id);
    td_task_record(task, p->recording);
    return 1;
}

/* ---- Spans */

static int close_span(lua_State *L)
{
    td_span_end(td_lua_task(L), td_lua_object_check(L, 1, &span_class, "the object of close"));
    return 0;
}

static const td_lua_class span_class = {
    .name = "span",
    .size = sizeof(td_lua_object),
    .methods = TD_LUA_FUNCTIONS({"close", close_span}),
    .metamethods = TD_LUA_FUNCTIONS({"__close", close_span}),
};

/* The task owns a span, so those that a script never closes need a bound. */
static void check_open_spans(lua_State *L)
{
    enum {
        MAX_OPEN = 256
    };
    int count = 0;
    for (const td_span *span = td_lua_task(L)->spans; span; span = span->next)
        count += strcmp(span->category, "span") == 0;
    if (count >= MAX_OPEN)
        td_lua_fail(L, TD_LIMIT, "%d spans are open; close each with <close>", count);
}

static int start_span(lua_State *L)
{
    char name[TD_EVENT_NAME_SIZE];
    td_event_copy_text(name, sizeof name, td_lua_check_text(L, 1, "the span's name"));
    lua_remove(L, 1);
    td_lua_check_body(L);
    check_open_spans(L);
    td_span_enter(td_lua_task(L), td_lua_object_new(L, &span_class), "span", name);
    return td_lua_return_or_run_body(L);
}

const td_lua_module td_lua_module_profiles = {
    .functions = TD_LUA_FUNCTIONS({"profile", start_profile}, {"span", start_span}),
};
