#include "client/model/model.h"

#include <stdarg.h>
#include <string.h>

#include "common/memory.h"

void td_model_clear(td_model *model)
{
    for (size_t i = 0; i < TD_MAX_GRAPHS; i++)
        free(model->graphs[i].values);
    td_pool_clear(&model->pool);
    *model = (td_model){0};
}

void td_model_warn(td_model *model, const char *format, ...)
{
    char text[TD_ERROR_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    TD_MODEL_ADD(model, model, warnings, td_pool_text(&model->pool, text));
}

void *td_model_message(td_model *model, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = td_pool_allocate(&model->pool, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

/* The capacity is the count, rounded up to a power of two. */
void *td_model_grow(td_model *model, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    void *larger = td_pool_allocate(&model->pool, TD_MAX(2 * count, 1) * size);
    return count ? memcpy(larger, items, count * size) : larger;
}

uint32_t td_model_new_value(td_model_graph *graph)
{
    uint32_t number = graph->graph->value_count++;
    TD_RESERVE(graph->values, graph->value_capacity, (size_t)number + 1);
    graph->values[number] = (td_model_value){0};
    return number;
}
