#include "daemon/server/handlers/support/running.h"

#include "common/clock.h"

size_t td_list_running(td_message *reply, Td__RunningKernel ***kernels, size_t *count)
{
    const td_store *store = reply->rpc->store;
    size_t queued = 0;
    TD_AUTO_FREE td_running_work *running =
        td_scheduler_running_work(store->scheduler, count, &queued);
    *kernels = td_message_pointers(reply, *count);
    for (size_t i = 0; i < *count; i++) {
        const td_task *task = running[i].task;
        Td__RunningKernel *row = (*kernels)[i] =
            TD_MESSAGE_PART(reply, Td__RunningKernel, td__running_kernel);
        row->name = td_message_text(reply, task->label);
        row->caller = td_message_text(reply, task->origin.id ? task->origin.name : store->name);
        row->time = (uint64_t)(td_now() - running[i].began);
        row->cancelled = td_task_is_over(task);
    }
    return queued;
}
