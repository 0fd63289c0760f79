#include "daemon/dist/letter.h"

#include "daemon/dist/context.h"

enum {
    FIRST_SPACE = 768 /* holds a small call, and keeps the letter within malloc's fast sizes */
};

static td_letter *letter_new(td_worker *worker, size_t space)
{
    td_letter *letter = td_letter_ref(td_allocate(1, sizeof(td_letter) + space));
    letter->worker = worker;
    letter->pool = td_pool_over(letter->space, space);
    return letter;
}

td_letter *td_letter_new(td_worker *worker, Td__Envelope__BodyCase body)
{
    td_letter *letter = letter_new(worker, FIRST_SPACE);
    letter->is_written = true;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(&td__envelope__descriptor, body);
    letter->envelope = TD_LETTER_PART(letter, Td__Envelope, td__envelope);
    letter->envelope->body_case = body;
    letter->envelope->call = td_letter_part(letter, field->descriptor);
    return letter;
}

static td_status allocate_tensor(td_letter *letter, size_t index, td_error *err)
{
    td_runtime *runtime = letter->worker->runtime;
    const Td__Tensor *described = letter->envelope->tensors[index];
    td_tensor **tensor = &letter->tensors[index];
    td_device device = TD_HOST;
    if (*described->device)
        TD_TRY(td_device_find(runtime, described->device, &device, err));
    TD_TRY(td_tensor_reserve(runtime, (td_dtype)described->dtype, described->n_shape,
                             described->shape, device, tensor, err));
    if ((*tensor)->data)
        return TD_OK;
    if (!letter->uploads)
        letter->uploads = TD_NEW_ARRAY(td_upload *, letter->count);
    return td_upload_new(runtime, *tensor, &letter->uploads[index], err);
}

void td_letter_drop_uploads(td_letter *letter)
{
    for (size_t i = 0; letter->uploads && i < letter->count; i++)
        td_upload_unref(letter->uploads[i]);
    free((void *)TD_TAKE(letter->uploads));
}

td_status td_letter_receive(td_worker *worker, const td_message *message, td_letter **letter,
                            td_error *err)
{
    TD_AUTO_LETTER td_letter *made = letter_new(worker, 0);
    made->envelope = message->envelope;
    made->count = message->envelope->n_tensors;
    if (made->count) {
        made->tensors = TD_NEW_ARRAY(td_tensor *, made->count);
        made->edges = TD_NEW_ARRAY(td_edge, made->count);
    }
    for (size_t i = 0; i < made->count; i++)
        TD_TRY(allocate_tensor(made, i, err));
    *letter = TD_TAKE(made);
    return TD_OK;
}

void td_letter_adopt(td_letter *letter, td_message *message)
{
    letter->message = message;
}

td_letter *td_letter_ref(td_letter *letter)
{
    letter->references++;
    return letter;
}

void td_letter_unref(td_letter *letter)
{
    while (letter && --letter->references == 0) {
        for (size_t i = 0; i < letter->count; i++) {
            td_tensor_unref(letter->tensors[i]);
            td_node_unref(letter->edges[i].node);
        }
        td_letter_drop_uploads(letter);
        if (letter->is_written)
            free(letter->envelope->tensors);
        td_pool_clear(&letter->pool);
        td_message_free(letter->message);
        td_context_unref(letter->context);
        free(letter->tensors);
        free(letter->edges);
        free(letter->values);
        td_letter *borrowed = letter->borrowed;
        free(letter);
        letter = borrowed;
    }
}

void *td_letter_part(td_letter *letter, const ProtobufCMessageDescriptor *descriptor)
{
    void *part = td_pool_allocate(&letter->pool, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, part);
    return part;
}

void *td_letter_pointers(td_letter *letter, size_t count)
{
    return td_pool_allocate(&letter->pool, count * sizeof(void *));
}

char *td_letter_text(td_letter *letter, const char *text)
{
    return td_pool_text(&letter->pool, text);
}

void td_letter_borrow(td_letter *letter, td_letter *other)
{
    letter->borrowed = td_letter_ref(other);
}

Td__Tensor *td_letter_describe(td_letter *letter, const td_tensor *tensor)
{
    Td__Tensor *described = TD_LETTER_PART(letter, Td__Tensor, td__tensor);
    size_t size = (size_t)tensor->rank * sizeof(int64_t);
    described->dtype = (Td__Dtype)tensor->dtype;
    described->n_shape = (size_t)tensor->rank;
    described->shape = td_pool_copy(&letter->pool, tensor->shape, size);
    if (tensor->device.type != TD_CPU)
        described->device = td_letter_text(letter, td_device_text(tensor->device).text);
    return described;
}

uint32_t td_letter_add_tensor(td_letter *letter, td_tensor *tensor, td_edge edge)
{
    Td__Envelope *envelope = letter->envelope;
    size_t index = letter->count++;
    size_t edge_capacity = letter->capacity, described_capacity = letter->capacity;
    TD_RESERVE(letter->tensors, letter->capacity, letter->count);
    TD_RESERVE(letter->edges, edge_capacity, letter->count);
    TD_RESERVE(envelope->tensors, described_capacity, letter->count);
    letter->tensors[index] = td_tensor_ref(tensor);
    letter->edges[index] = (td_edge){td_node_ref(edge.node), edge.input};
    envelope->tensors[envelope->n_tensors++] = td_letter_describe(letter, tensor);
    return (uint32_t)index;
}

Td__Value *td_letter_add_value(td_letter *letter)
{
    TD_RESERVE(letter->values, letter->value_capacity, letter->value_count + 1);
    return letter->values[letter->value_count++] = TD_LETTER_PART(letter, Td__Value, td__value);
}

Td__Autograd *td_letter_autograd(td_letter *letter)
{
    if (!letter->envelope->autograd)
        letter->envelope->autograd = TD_LETTER_PART(letter, Td__Autograd, td__autograd);
    return letter->envelope->autograd;
}

void td_letter_set_context(td_letter *letter, td_context *context, bool no_grad)
{
    if (!context)
        return;
    letter->context = td_context_ref(context);
    td_letter_autograd(letter)->context = context->id;
    td_letter_autograd(letter)->no_grad = no_grad;
}
