#include "daemon/dist/cargo.h"

#include "daemon/ops/basic.h"
#include "daemon/tensor/prefault.h"

enum {
    SMALL_PACK = 64 << 10 /* bytes */
};

static td_upload *upload_of(const td_cargo *cargo)
{
    return cargo->letter->uploads ? cargo->letter->uploads[cargo->tensor] : NULL;
}

static td_status span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                      td_error *err)
{
    td_cargo *cargo = TD_CONTAINER(payload, td_cargo, payload);
    td_tensor *const *tensors = cargo->letter->tensors;
    while (offset - cargo->start >= td_tensor_bytes(tensors[cargo->tensor]))
        cargo->start += td_tensor_bytes(tensors[cargo->tensor++]);
    const td_tensor *tensor = tensors[cargo->tensor];
    td_upload *upload = upload_of(cargo);
    uint64_t skipped = cargo->skipped = offset - cargo->start;
    *size = TD_MIN(*size, td_tensor_bytes(tensor) - skipped);
    *data = cargo->span = (char *)(upload ? td_upload_bytes(upload) : tensor->data) + skipped;
    return TD_OK;
}

/* Kernels rely on a bool being 0 or 1. */
static td_status filled(td_payload *payload, size_t size, td_error *err)
{
    const td_cargo *cargo = TD_CONTAINER(payload, td_cargo, payload);
    const td_tensor *tensor = cargo->letter->tensors[cargo->tensor];
    if (tensor->dtype == TD_BOOL) {
        unsigned char *bytes = cargo->span;
        for (size_t i = 0; i < size; i++)
            bytes[i] = bytes[i] != 0;
    }
    if (upload_of(cargo))
        td_upload_advance(upload_of(cargo), cargo->skipped + size);
    else
        td_prefault_after(tensor, cargo->skipped + size);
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
    return td_on_host(tensor) && td_tensor_is_contiguous(tensor);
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

static void offload(packing p, td_task_step work, void (*after)(void *self))
{
    packing *kept = TD_NEW(packing);
    *kept = p;
    td_letter_ref(p.letter);
    td_task_offload(p.task, work, after, kept);
}

static td_status unpack(void *self, td_error *err)
{
    const td_letter *letter = ((packing *)self)->letter;
    for (size_t i = 0; i < letter->count; i++)
        if (letter->uploads[i])
            TD_TRY(td_upload_finish(letter->uploads[i], err));
    return TD_OK;
}

static void finish_unpacking(void *self)
{
    td_letter_drop_uploads(((packing *)self)->letter);
    finish_packing(self);
}

void td_letter_unpack(td_letter *letter, td_task *task, void (*unpacked)(void *self), void *self)
{
    if (letter->uploads)
        offload((packing){letter, task, unpacked, self}, unpack, finish_unpacking);
    else if (unpacked)
        unpacked(self);
}

td_status td_letter_pack(td_letter *letter, td_task *task, void (*packed)(void *self), void *self,
                         td_error *err)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < letter->count && bytes <= SMALL_PACK; i++) {
        const td_tensor *tensor = letter->tensors[i];
        if (!is_packed(tensor))
            bytes += td_on_host(tensor) ? td_tensor_bytes(tensor) : SMALL_PACK + 1;
    }
    if (bytes > SMALL_PACK) {
        offload((packing){letter, task, packed, self}, pack, finish_packing);
        return TD_OK;
    }
    if (bytes)
        TD_TRY(pack(&(packing){letter}, err));
    if (packed)
        packed(self);
    return TD_OK;
}
