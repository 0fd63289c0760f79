#include "daemon/dist/cargo.h"

#include "daemon/ops/basic.h"

enum {
    SMALL_PACK = 64 << 10 /* bytes */
};

static td_status span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                      td_error *err)
{
    td_cargo *cargo = TD_CONTAINER(payload, td_cargo, payload);
    td_tensor *const *tensors = cargo->letter->tensors;
    while (offset - cargo->start >= td_tensor_bytes(tensors[cargo->tensor]))
        cargo->start += td_tensor_bytes(tensors[cargo->tensor++]);
    const td_tensor *tensor = tensors[cargo->tensor];
    uint64_t skipped = offset - cargo->start;
    *size = TD_MIN(*size, td_tensor_bytes(tensor) - skipped);
    *data = cargo->span = (char *)tensor->data + skipped;
    return TD_OK;
}

/* Kernels rely on a bool being 0 or 1. */
static td_status filled(td_payload *payload, size_t size, td_error *err)
{
    const td_cargo *cargo = TD_CONTAINER(payload, td_cargo, payload);
    if (cargo->letter->tensors[cargo->tensor]->dtype == TD_BOOL) {
        unsigned char *bytes = cargo->span;
        for (size_t i = 0; i < size; i++)
            bytes[i] = bytes[i] != 0;
    }
    return TD_OK;
}

static void ignore_end(td_payload *payload, const td_error *failure)
{
}

td_payload *td_cargo_init(td_cargo *cargo, const td_letter *letter,
                          void (*done)(td_payload *payload, const td_error *failure))
{
    *cargo = (td_cargo){
        .payload = {.span = span, .filled = filled, .done = done ? done : ignore_end},
        .letter = letter,
    };
    for (size_t i = 0; i < letter->count; i++)
        cargo->payload.size += td_tensor_bytes(letter->tensors[i]);
    return cargo->payload.size ? &cargo->payload : NULL;
}

typedef struct packing {
    td_letter *letter;
    td_task *task;
    void (*packed)(void *self);
    void *self;
} packing;

static bool is_packed(const td_tensor *tensor)
{
    return tensor->device.type == TD_CPU && td_tensor_is_contiguous(tensor);
}

static td_status pack(void *self, td_error *err)
{
    const td_letter *letter = ((packing *)self)->letter;
    for (size_t i = 0; i < letter->count; i++) {
        if (is_packed(letter->tensors[i]))
            continue;
        td_tensor *packed = NULL;
        TD_TRY(td_basic_pack(letter->worker->runtime, letter->tensors[i], &packed, err));
        td_tensor_unref(letter->tensors[i]);
        letter->tensors[i] = packed;
    }
    return TD_OK;
}

static void finish_packing(void *self)
{
    packing *p = self;
    if (p->packed && !td_task_is_over(p->task))
        p->packed(p->self);
    td_letter_unref(p->letter);
    free(p);
}

td_status td_letter_pack(td_letter *letter, td_task *task, void (*packed)(void *self), void *self,
                         td_error *err)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < letter->count && bytes <= SMALL_PACK; i++)
        bytes += is_packed(letter->tensors[i]) ? 0 : td_tensor_bytes(letter->tensors[i]);
    if (bytes > SMALL_PACK) {
        packing *p = TD_NEW(packing);
        *p = (packing){td_letter_ref(letter), task, packed, self};
        td_task_offload(task, pack, finish_packing, p);
        return TD_OK;
    }
    if (bytes)
        TD_TRY(pack(&(packing){letter}, err));
    if (packed)
        packed(self);
    return TD_OK;
}
