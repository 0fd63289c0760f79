#include "daemon/rpc/message.h"

#include "daemon/store/context.h"

enum {
    FIRST_SPACE = 768 /* holds a small call, and keeps the message within malloc's fast sizes */
};

static td_message *message_new(td_rpc *rpc, size_t space)
{
    td_message *message = td_message_ref(td_allocate(1, sizeof(td_message) + space));
    message->rpc = rpc;
    message->pool = td_pool_over(message->space, space);
    return message;
}

td_message *td_message_new(td_rpc *rpc, Td__Envelope__BodyCase body)
{
    td_message *message = message_new(rpc, FIRST_SPACE);
    message->is_written = true;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(&td__envelope__descriptor, body);
    message->envelope = TD_MESSAGE_PART(message, Td__Envelope, td__envelope);
    message->envelope->body_case = body;
    message->envelope->call = td_message_part(message, field->descriptor);
    return message;
}

static td_status allocate_tensor(td_message *message, size_t index, td_error *err)
{
    td_runtime *runtime = message->rpc->store->runtime;
    const Td__Tensor *described = message->envelope->tensors[index];
    td_tensor **tensor = &message->tensors[index];
    td_device device = TD_HOST;
    if (*described->device)
        TD_TRY(td_device_find(runtime, described->device, &device, err));
    TD_TRY(td_tensor_reserve(runtime, (td_dtype)described->dtype, described->n_shape,
                             described->shape, device, tensor, err));
    if ((*tensor)->data)
        return TD_OK;
    if (!message->uploads)
        message->uploads = TD_NEW_ARRAY(td_device_upload *, message->count);
    return td_device_upload_new(runtime, *tensor, &message->uploads[index], err);
}

void td_message_drop_uploads(td_message *message)
{
    for (size_t i = 0; message->uploads && i < message->count; i++)
        td_device_upload_unref(message->uploads[i]);
    free((void *)TD_TAKE(message->uploads));
}

td_status td_message_receive(td_rpc *rpc, const td_frame *frame, td_message **message,
                             td_error *err)
{
    TD_AUTO_MESSAGE td_message *made = message_new(rpc, 0);
    made->envelope = frame->envelope;
    made->count = frame->envelope->n_tensors;
    if (made->count) {
        made->tensors = TD_NEW_ARRAY(td_tensor *, made->count);
        made->edges = TD_NEW_ARRAY(td_edge, made->count);
    }
    for (size_t i = 0; i < made->count; i++)
        TD_TRY(allocate_tensor(made, i, err));
    *message = TD_TAKE(made);
    return TD_OK;
}

void td_message_adopt(td_message *message, td_frame *frame)
{
    message->frame = frame;
}

td_message *td_message_ref(td_message *message)
{
    message->references++;
    return message;
}

void td_message_unref(td_message *message)
{
    while (message && --message->references == 0) {
        for (size_t i = 0; i < message->count; i++) {
            td_tensor_unref(message->tensors[i]);
            td_node_unref(message->edges[i].node);
        }
        td_message_drop_uploads(message);
        if (message->is_written)
            free(message->envelope->tensors);
        td_pool_clear(&message->pool);
        td_frame_free(message->frame);
        td_context_unref(message->context);
        free(message->tensors);
        free(message->edges);
        free(message->values);
        td_message *borrowed = message->borrowed;
        free(message);
        message = borrowed;
    }
}

void *td_message_part(td_message *message, const ProtobufCMessageDescriptor *descriptor)
{
    void *part = td_pool_allocate(&message->pool, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, part);
    return part;
}

void *td_message_pointers(td_message *message, size_t count)
{
    return td_pool_allocate(&message->pool, count * sizeof(void *));
}

char *td_message_text(td_message *message, const char *text)
{
    return td_pool_text(&message->pool, text);
}

void td_message_borrow(td_message *message, td_message *other)
{
    message->borrowed = td_message_ref(other);
}

Td__Tensor *td_message_describe(td_message *message, const td_tensor *tensor)
{
    Td__Tensor *described = TD_MESSAGE_PART(message, Td__Tensor, td__tensor);
    size_t size = (size_t)tensor->rank * sizeof(int64_t);
    described->dtype = (Td__Dtype)tensor->dtype;
    described->n_shape = (size_t)tensor->rank;
    described->shape = td_pool_copy(&message->pool, tensor->shape, size);
    if (tensor->device.type != TD_CPU)
        described->device = td_message_text(message, td_device_text(tensor->device).text);
    return described;
}

uint32_t td_message_add_tensor(td_message *message, td_tensor *tensor, td_edge edge)
{
    Td__Envelope *envelope = message->envelope;
    size_t index = message->count++;
    size_t edge_capacity = message->capacity, described_capacity = message->capacity;
    TD_RESERVE(message->tensors, message->capacity, message->count);
    TD_RESERVE(message->edges, edge_capacity, message->count);
    TD_RESERVE(envelope->tensors, described_capacity, message->count);
    message->tensors[index] = td_tensor_ref(tensor);
    message->edges[index] = (td_edge){td_node_ref(edge.node), edge.input};
    envelope->tensors[envelope->n_tensors++] = td_message_describe(message, tensor);
    return (uint32_t)index;
}

Td__Value *td_message_add_value(td_message *message)
{
    TD_RESERVE(message->values, message->value_capacity, message->value_count + 1);
    return message->values[message->value_count++] = TD_MESSAGE_PART(message, Td__Value, td__value);
}

Td__Autograd *td_message_autograd(td_message *message)
{
    if (!message->envelope->autograd)
        message->envelope->autograd = TD_MESSAGE_PART(message, Td__Autograd, td__autograd);
    return message->envelope->autograd;
}

void td_message_set_context(td_message *message, td_context *context, bool no_grad)
{
    if (!context)
        return;
    message->context = td_context_ref(context);
    td_message_autograd(message)->context = context->id;
    td_message_autograd(message)->no_grad = no_grad;
}
