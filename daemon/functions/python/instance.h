/* An instance of a PyTorch module or of a plain class. Loop thread only.
 *
 * A module's parameters and buffers are the worker's references "INSTANCE.NAME", found by name at
 * each call. Its process holds only a copy, and can build the module again from the recipe. A plain
 * class's state is in its process alone. */
#pragma once

#include "daemon/functions/python/call.h"
#include "daemon/store/slot.h"

struct td_instance {
    size_t references;
    td_python *python;
    char *name;
    bool permanent; /* the config made it */
    uint64_t number;
    td_value recipe;   /* the call that builds it */
    td_value training; /* none, until it is set */
    td_child *child;
    uint64_t generation; /* of the child that has it as the slots say, or 0 */
    uint64_t plain_in;   /* for a plain class, the generation that has its state; otherwise 0 */
    td_slot *slots;
    size_t slot_count;
    bool removed;
};

/* Takes the recipe. */
td_instance *td_instance_new(td_python *python, const char *name, td_value recipe);

/* Both accept NULL. */
td_instance *td_instance_ref(td_instance *instance);
void td_instance_unref(td_instance *instance);

/* Whether its state has ended with a process. */
bool td_instance_is_lost(const td_instance *instance);

/* Reads the slots that a process described. If all their names are free, it binds them. */
td_status td_instance_bind(td_instance *instance, const td_value *slots, td_error *err);

/* Drops its references. */
void td_instance_unbind(td_instance *instance);

/* Appends each slot's tensor to `state`, with its edge in `bundle`. `context` may be NULL. */
td_status td_instance_read(td_instance *instance, td_context *context, td_bundle *bundle,
                           td_value *state, td_error *err);

/* Adds the instance and its state to a call: all of it, or what its process lacks. After the second
 * the process's copy counts as unknown, until td_instance_commit(). */
void td_instance_describe(const td_instance *instance, const td_value *state, td_value *call);
void td_instance_describe_changes(td_instance *instance, const td_value *state, td_value *call);

/* A call has succeeded. `changes` lists a slot's index and its tensor for each that it wrote to. */
td_status td_instance_commit(td_instance *instance, uint64_t generation, const td_value *changes,
                             td_error *err);
