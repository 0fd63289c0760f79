/* Estimates an instruction's work from the example's shapes, in floating-point operations of a
 * matrix product. Only the proportions matter. */
#include <math.h>

#include "client/model/place/instructions.h"
#include "client/model/place/sequence.h"
#include "common/memory.h"

/* What takes as long: starting an op, and passing over one element in memory. */
static const double per_op = 20000, per_element = 20;

static const char views[] = " chunk detach diagonal expand expand_as flatten movedim narrow permute"
                            " reshape select slice split squeeze t transpose unbind unflatten"
                            " unsqueeze view ";

/* At least 1. A negative `dim` counts from the end. */
static double size_of(const td_op_sequence *sequence, uint32_t value, int dim)
{
    const td_model_value *known = &sequence->graph->values[value];
    const Td__Weight *weight = td_value_is_weight(sequence->model, value)
                                   ? sequence->model->program->weights[value - 1]
                                   : NULL;
    size_t rank = weight                                  ? weight->n_shape
                  : value && known->known && known->dtype ? known->rank
                                                          : 0;
    size_t at = (size_t)dim + (dim < 0 ? rank : 0);
    if (at >= rank)
        return 1;
    return fmax((double)(weight ? weight->shape[at] : known->sizes[at].example), 1);
}

static double weight_elements_read(const td_op_sequence *sequence,
                                   const Td__Instruction *instruction)
{
    double elements = 0;
    EACH_READ(value, instruction)
        if (td_value_is_weight(sequence->model, value))
            elements += sequence->values[value].elements;
    return elements;
}

static double multiplications(const td_op_sequence *sequence, const Td__Instruction *instruction,
                              double out)
{
    uint32_t read[2] = {0}, count = 0;
    EACH_READ(value, instruction)
        if (count < 2)
            read[count++] = value;
    double first = sequence->values[read[0]].elements, second = sequence->values[read[1]].elements;

    if (td_op_is_among(instruction, " linear conv1d conv2d conv3d "))
        return out * second / size_of(sequence, read[1], 0);
    if (td_op_is_among(instruction, " conv_transpose1d conv_transpose2d conv_transpose3d "))
        return first * second / size_of(sequence, read[1], 0);
    if (td_op_is_among(instruction, " linear_cross_entropy "))
        return first * size_of(sequence, read[1], 0);
    if (td_op_is_among(instruction, " matmul mm bmm grouped_mm mv "))
        return out * size_of(sequence, read[0], -1);
    if (td_op_is_among(instruction, " addmm baddbmm "))
        return out * size_of(sequence, read[1], -1);
    if (td_op_is_among(instruction, " scaled_dot_product_attention "))
        return 2 * first * size_of(sequence, read[1], -2);
    if (td_op_is_among(instruction, " lstm gru rnn_tanh rnn_relu "))
        return first / size_of(sequence, read[0], -1) * weight_elements_read(sequence, instruction);
    /* Exact for a product of two matrices. */
    return td_op_is_among(instruction, " einsum ") ? sqrt(first * second * out) : 0;
}

double td_estimate_work(const td_op_sequence *sequence, const Td__Instruction *instruction)
{
    if (*instruction->op == '$')
        return per_op / 100;
    if (td_op_is_among(instruction, views))
        return per_op;
    double out = 0;
    for (size_t r = 0; r < instruction->n_results; r++)
        out += sequence->values[instruction->results[r]].elements;
    /* A reduction passes over its input, but a lookup does not pass over its table. */
    uint32_t input = td_argument_value(instruction, 0, "input");
    double in = td_value_is_weight(sequence->model, input) ? 0 : sequence->values[input].elements;
    return per_op + per_element * TD_MAX(in, out) + 2 * multiplications(sequence, instruction, out);
}
