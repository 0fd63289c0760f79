#include "daemon/collectives/communicators.h"

#include <string.h>

td_status td_nccl_new(td_runtime *runtime, const char *path, void (*warn)(void *, const char *),
                      void *owner, td_nccl **nccl, td_error *err)
{
    size_t count = (size_t)td_gpu_count(runtime);
    if (!count)
        return TD_OK;
    td_nccl *made = TD_NEW(td_nccl);
    *made = (td_nccl){td_gpu_nccl(runtime), .warn = warn, .owner = owner};
    made->gpus = td_allocate(count, TD_GPU_UUID_SIZE);
    for (int i = 0; i < (int)count; i++, made->gpus_size += TD_GPU_UUID_SIZE)
        memcpy(made->gpus + made->gpus_size,
               td_gpu_describe(runtime, (td_device){TD_CUDA, i})->uuid, TD_GPU_UUID_SIZE);
    if (made->module->load(path, &made->library, err) != TD_OK ||
        td_executors_new(1, NULL, NULL, &made->thread, err) != TD_OK) {
        td_nccl_free(made);
        return err->status;
    }
    *nccl = made;
    return TD_OK;
}

void td_nccl_free(td_nccl *nccl)
{
    if (!nccl)
        return;
    if (nccl->thread)
        td_executors_free(nccl->thread);
    for (size_t i = 0; i < TD_MAX_COMMUNICATORS; i++)
        td_nccl_vacate(nccl, &nccl->slots[i]);
    if (nccl->library)
        nccl->module->unload(nccl->library);
    free(nccl->gpus);
    free(nccl);
}

td_nccl_slot *td_nccl_find(td_nccl *nccl, uint64_t key)
{
    td_nccl_slot *oldest = nccl->slots;
    for (td_nccl_slot *slot = nccl->slots; slot < nccl->slots + TD_MAX_COMMUNICATORS; slot++) {
        if (slot->communicator && slot->key == key)
            return slot;
        oldest = slot->used < oldest->used ? slot : oldest;
    }
    return oldest;
}

void td_nccl_vacate(td_nccl *nccl, td_nccl_slot *slot)
{
    if (slot->communicator)
        nccl->module->drop(slot->communicator);
    *slot = (td_nccl_slot){0};
}
