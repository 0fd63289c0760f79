/* A script: a coroutine that a task runs in slices. */
#pragma once

#include "daemon/functions/lua/state.h"

/* The contexts that a script has opened. The last that it has not left is the current one. */
typedef struct td_script_contexts {
    td_context **open, **left; /* those that it has left may still be being freed */
    size_t open_count, open_capacity;
    size_t left_count, left_capacity;
    td_attachments attachments;
} td_script_contexts;

/* Its owner embeds it, zeroed, and fills the first six fields. */
struct td_script {
    td_lua_state *state; /* a reference, which the script takes */
    td_task *task;
    td_context *context; /* that it starts in, borrowed; may be NULL */
    bool no_grad;
    td_continuation
        then; /* gets `self`, once the body has returned and has been cleaned up after */
    void *self;
    td_bundle results; /* the body puts them here */

    uint64_t serial;
    lua_State *thread;
    int registry_ref;
    td_wait watch; /* tells when the task ends */
    struct event *timer;
    int64_t slice_end;
    int64_t stuck_since; /* processor time, or 0 */
    int hook_period;

    /* The last error that the API raised, for its status. */
    char *raised;
    td_status raised_status;
    bool raised_elsewhere;

    td_script_contexts contexts;
    td_op_run op_run;
    td_bundle scratch;
    td_message *message;
    struct td_lua_temp_key *temp_keys;
    size_t drops; /* in flight */
    td_queue dropped;
    struct td_lua_fork *forks;
};

/* A continuation of the task. `body` runs in the coroutine, with no arguments. */
td_status td_script_start(td_script *script, lua_CFunction body, td_error *err);

/* Once the task has ended and no executor works for it. Accepts one that never started. */
void td_script_clear(td_script *script);

/* The interpreter's largest allocation has grown. */
void td_script_adjust_hook(td_script *script);

/* ---- errors.c */

/* Raises another task's or worker's failure, which names its own origin. */
_Noreturn void td_lua_relay(lua_State *L, const td_error *failure);

/* Fails the task with a cause and the script's traceback. No pcall can undo that. */
void td_script_stop(td_script *script, td_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for the error on top of the stack, given the code that Lua ended with. */
void td_script_stop_with_error(td_script *script, int code);

/* The status that the error at `index` stands for. */
td_status td_script_status_of(const td_script *script, int index);

/* Unwinds a script that has been stopped, and does nothing to another. */
void td_lua_check_running(lua_State *L);

/* Copies at most `size` - 1 bytes of whole characters, with '?' for NUL and for what is not UTF-8.
 * Returns how many it took. */
size_t td_lua_copy_text(char *to, size_t size, const char *from, size_t length);

/* ---- contexts.c */

/* Closes those that are open. With `wait`, the task's next continuation comes after they are freed.
 */
void td_script_close_contexts(td_script *script, bool wait);

/* Pushes a variable that stops the recording of edges until it is closed. */
void td_lua_push_no_grad(lua_State *L);

/* For a function that takes a body to run, or else gives a variable to close. */
void td_lua_check_body(lua_State *L);
/* Returns the object on top, or calls the function below it and closes the object after that. */
int td_lua_return_or_run_body(lua_State *L);

/* ---- ops.c and tensors.c */

/* Pushes the function of an op. An unknown name is an error, with a suggestion. */
void td_lua_push_op(lua_State *L, const char *name);

void td_lua_make_leaf(lua_State *L, td_lua_tensor *x);
int td_lua_tensor_text(lua_State *L);
int td_lua_tensor_item(lua_State *L);

/* ---- messages.c */

/* Drops the keys that td_lua_handle() gave to tensors. Accepts NULL. */
void td_lua_temp_keys_free(struct td_lua_temp_key *temp_keys);
