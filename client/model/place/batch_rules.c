#include "client/model/place/batch_rules.h"

#include <string.h>

#include "client/model/place/instructions.h"
#include "common/memory.h"

static const td_batch_value *argument(const td_rule_use *use, size_t position, const char *key)
{
    return &use->batch->values[td_argument_value(use->instruction, position, key)];
}

static bool is_integer(Td__Operand *const *operand, int64_t number)
{
    return (*operand)->kind_case == TD__OPERAND__KIND_INTEGER && (*operand)->integer == number;
}

/* Also true if it cannot be told. */
static bool may_name_batch(const td_batch_value *rows, int64_t dim)
{
    if (dim == EVERY_DIM)
        return true;
    return dim < 0 ? (size_t)(-1 - dim) == rows->from_end
                   : !rows->rank || (size_t)dim + rows->from_end + 1 == rows->rank;
}

bool td_rule_works_along(const td_rule_use *use, const td_batch_value *rows, size_t position,
                         const char *key, int64_t absent)
{
    Td__Operand **dims = td_argument_at(use->instruction, position, key);
    if (!dims)
        return may_name_batch(rows, absent);
    Td__Operand **end = td_operand_after(dims, end_of(use));
    if ((*dims)->kind_case == TD__OPERAND__KIND_LIST && ++dims == end)
        return true;
    for (; dims < end; dims++)
        if ((*dims)->kind_case != TD__OPERAND__KIND_INTEGER ||
            may_name_batch(rows, (*dims)->integer))
            return true;
    return false;
}

/* ---- Checks of single ops */

static bool check_size(td_rule_use *use)
{
    Td__Operand **dim = td_argument_at(use->instruction, 1, "dim");
    if (dim && ((*dim)->kind_case != TD__OPERAND__KIND_INTEGER ||
                ((*dim)->integer >= 0 && !use->rows->rank)))
        return false;
    if (td_rule_works_along(use, use->rows, 1, "dim", EVERY_DIM))
        use->role = TD_BATCH_MULTIPLE, use->place = TD_IN_EITHER;
    else
        use->role = TD_BATCH_SHARED;
    return true;
}

/* Along the batch, only x[:] is allowed. `dim` is the position of that argument. */
static bool check_range(td_rule_use *use, size_t dim)
{
    Td__Operand **start = td_argument_at(use->instruction, dim + 1, "start");
    Td__Operand **end = td_argument_at(use->instruction, dim + 2, "end");
    Td__Operand **step = td_argument_at(use->instruction, dim + 3, "step");
    if (!use->rows || (start && value_at(use, *start)->role) ||
        (step && value_at(use, *step)->role))
        return false;
    if (!td_rule_works_along(use, use->rows, dim, "dim", 0))
        return !end || !value_at(use, *end)->role;
    const td_model_value *known = end ? known_of(use, value_at(use, *end)) : NULL;
    return (!start || is_integer(start, 0)) && (!step || is_integer(step, 1)) &&
           (!end ||
            ((*end)->kind_case == TD__OPERAND__KIND_INTEGER && (*end)->integer >= INT32_MAX) ||
            (value_at(use, *end)->role == TD_BATCH_MULTIPLE && known->known &&
             known->sizes->example == use->rows->size));
}

static bool check_slice(td_rule_use *use)
{
    return check_range(use, 1);
}

static bool check_slice_scatter(td_rule_use *use)
{
    return check_range(use, 2);
}

static bool check_normalized_shape(td_rule_use *use)
{
    Td__Operand **shape = td_argument_at(use->instruction, 1, "normalized_shape");
    return shape && use->rows->from_end >=
                        ((*shape)->kind_case == TD__OPERAND__KIND_LIST ? (*shape)->list : 1);
}

static bool check_pad(td_rule_use *use)
{
    Td__Operand **pad = td_argument_at(use->instruction, 1, "pad");
    if (!pad || (*pad)->kind_case != TD__OPERAND__KIND_LIST)
        return false;
    size_t count = (size_t)(td_operand_after(pad, end_of(use)) - pad) - 1,
           at = 2 * use->rows->from_end;
    return at >= count ||
           (at + 1 < count && is_integer(pad + 1 + at, 0) && is_integer(pad + 2 + at, 0));
}

/* It would remove the dimension of a part with one row. */
static bool check_squeeze(td_rule_use *use)
{
    Td__Graph *graph = use->batch->graph->graph;
    if (td_rule_works_along(use, use->rows, 1, "dim", EVERY_DIM) ||
        td_argument_at(use->instruction, 2, ""))
        graph->least_rows = TD_MAX(graph->least_rows, 2);
    return true;
}

static bool check_flip(td_rule_use *use)
{
    return !td_argument_at(use->instruction, 2, "");
}

static bool check_one_hot(td_rule_use *use)
{
    Td__Operand **classes = td_argument_at(use->instruction, 1, "num_classes");
    return classes && !is_integer(classes, -1);
}

/* These pair their operands' elements by position, without broadcasting. */
static bool check_all_cut(td_rule_use *use)
{
    EACH_READ(number, use->instruction) {
        const td_model_value *known = &use->batch->graph->values[number];
        if (!use->batch->values[number].role && number != use->instruction->condition &&
            (!known->known || known->dtype))
            return false;
    }
    return true;
}

/* From a table, it may look up along the batch alone. */
static bool check_gather(td_rule_use *use)
{
    return argument(use, 0, "input")->role ||
           (use->rows->rank && td_rule_works_along(use, use->rows, 1, "dim", 0));
}

static bool check_interleave(td_rule_use *use)
{
    return use->rows && !argument(use, 1, "repeats")->role &&
           (td_argument_at(use->instruction, 2, "dim") ||
            use->rows->from_end + 1 == use->rows->rank);
}

static bool check_arange(td_rule_use *use)
{
    Td__Operand **first = td_argument_at(use->instruction, 0, "start");
    Td__Operand **end = td_argument_at(use->instruction, 1, "end");
    Td__Operand **step = td_argument_at(use->instruction, 2, "step");
    use->role = TD_BATCH_POSITIONS;
    return !use->rows && (first || end) && (!first || !end || is_integer(first, 0)) &&
           (!step || is_integer(step, 1)) &&
           value_at(use, end ? *end : *first)->role == TD_BATCH_MULTIPLE;
}

static bool is_mask(const td_rule_use *use, const td_batch_value *value)
{
    const td_model_value *known = known_of(use, value);
    return known->known && (known->dtype == TD_BOOL || known->dtype == TD_UINT8);
}

/* The batch's dimension is left alone, or is indexed by its own positions, as in x[arange(b), i].
 */
static bool check_indices(td_rule_use *use)
{
    const td_batch_value *input = argument(use, 0, "input"), *values = argument(use, 2, "values");
    Td__Operand **list = td_argument_at(use->instruction, 1, "indices");
    if (!list || input->role == TD_BATCH_POSITIONS || values->role == TD_BATCH_POSITIONS ||
        (input->role && !input->rank))
        return false;
    size_t count = (size_t)(td_operand_after(list, end_of(use)) - list) - 1;
    if (count == 1 && is_mask(use, value_at(use, list[1]))) {
        /* x[mask] = number. The shape of x[mask] does not show the batch, so that is refused. */
        const td_batch_value *mask = value_at(use, list[1]);
        const td_model_value *known = known_of(use, values);
        return input->role && mask->role &&
               mask->rank - mask->from_end == input->rank - input->from_end &&
               (values == use->batch->values || (known->known && !known->rank));
    }
    size_t dim = input->role ? input->rank - input->from_end - 1 : SIZE_MAX;
    bool by_position = dim < count && value_at(use, list[1 + dim])->role == TD_BATCH_POSITIONS;
    for (size_t i = 0; i < count; i++) {
        const td_batch_value *index = value_at(use, list[1 + i]);
        if (i == dim && !by_position && list[1 + i]->kind_case != TD__OPERAND__KIND__NOT_SET)
            return false;
        if (i != dim && (index->role == TD_BATCH_POSITIONS || is_mask(use, index)))
            return false;
        if (index->role && input->role &&
            (!by_position || index->from_end != value_at(use, list[1 + dim])->from_end))
            return false;
    }
    return true;
}

/* The letter for the batch in one operand's term, or a number above all letters inside "...". */
static size_t einsum_label(const char *term, size_t length, const td_batch_value *rows)
{
    const char *dots = memchr(term, '.', length);
    size_t before = dots ? (size_t)(dots - term) : 0,
           after = dots ? length - TD_MIN(before + 3, length) : length;
    if (rows->from_end < after)
        return (unsigned char)term[length - 1 - rows->from_end];
    size_t dim = rows->rank - 1 - rows->from_end;
    return dim < before ? (unsigned char)term[dim] : 256 + rows->from_end - after;
}

/* With one label for the batch, a result that has the batch has not summed over it. */
static bool check_einsum(td_rule_use *use)
{
    Td__Operand **equation = td_argument_at(use->instruction, 0, "equation");
    if (!equation || (*equation)->kind_case != TD__OPERAND__KIND_TEXT)
        return false;
    char *term = td_pool_text(&use->batch->model->pool, (*equation)->text), *to = term;
    for (const char *from = term; (*to = *from); from++)
        to += *from != ' ';
    size_t label = 0;
    EACH_READ(number, use->instruction) {
        const td_batch_value *value = &use->batch->values[number];
        size_t length = strcspn(term, ",-");
        if (value->role) {
            size_t own = einsum_label(term, length, value);
            if (!value->rank || (label && own != label))
                return false;
            label = own;
        }
        term += length + (term[length] == ',');
    }
    return true;
}

/* If the batch stands for the heads, their groups would depend on its size. */
static bool check_attention(td_rule_use *use)
{
    Td__Operand **grouped = td_argument_at(use->instruction, 7, "enable_gqa");
    return use->rows->from_end > 2 || !grouped ||
           ((*grouped)->kind_case == TD__OPERAND__KIND_BOOLEAN && !(*grouped)->boolean);
}

/* The state has the batch at dimension 1, which shows that the input's is not its time. */
static bool check_recurrent(td_rule_use *use)
{
    Td__Operand **state = td_argument_at(use->instruction, 1, "hx");
    if (!state || !argument(use, 0, "input")->role)
        return false;
    Td__Operand **end = td_operand_after(state, end_of(use));
    for (state += (*state)->kind_case == TD__OPERAND__KIND_LIST; state < end; state++)
        if (!value_at(use, *state)->role || value_at(use, *state)->rank != 3 ||
            value_at(use, *state)->from_end != 1)
            return false;
    return true;
}

static bool check_batch_norm(td_rule_use *use)
{
    Td__Operand **training = td_argument_at(use->instruction, 5, "training");
    if (td_op_is_among(use->instruction, " batch_norm_stats "))
        use->role = TD_BATCH_SHARED;
    else if (!training ||
             ((*training)->kind_case == TD__OPERAND__KIND_BOOLEAN && !(*training)->boolean))
        return true;
    use->batch->has_batch_norm = true;
    /* It needs two values for each channel, and one row may have only one. */
    const td_model_value *input = known_of(use, use->rows);
    bool several = false;
    for (size_t i = 2; input->known && i < input->rank; i++)
        several |= input->sizes[i].example > 1 && !input->sizes[i].symbols;
    Td__Graph *graph = use->batch->graph->graph;
    graph->least_rows = TD_MAX(graph->least_rows, several ? 1 : 2);
    return true;
}

static bool check_sum(td_rule_use *use)
{
    if (!use->rows->rank)
        return false;
    EACH_READ(number, use->instruction)
        if (&use->batch->values[number] != use->rows && number != use->instruction->condition)
            return false;
    if (td_rule_works_along(use, use->rows, 1, "dim", EVERY_DIM))
        use->role = td_op_is_among(use->instruction, " sum ") ? TD_BATCH_SUM : TD_BATCH_MEAN;
    return true;
}

static bool check_loss(td_rule_use *use)
{
    const Td__Instruction *instruction = use->instruction;
    /* The old flags `size_average` and `reduce` would override the reduction. */
    for (size_t i = 2; i < use->rule->reduction; i++) {
        Td__Operand **flag = td_argument_at(instruction, i, i % 2 ? "reduce" : "size_average");
        if (flag && (*flag)->kind_case == TD__OPERAND__KIND_BOOLEAN)
            return false;
    }
    Td__Operand **given = td_argument_at(instruction, use->rule->reduction, "reduction");
    const char *reduction = !given                                          ? "mean"
                            : (*given)->kind_case == TD__OPERAND__KIND_TEXT ? (*given)->text
                                                                            : "";
    if (strcmp(reduction, "none"))
        use->role = strcmp(reduction, "sum") ? TD_BATCH_MEAN : TD_BATCH_SUM;
    /* With weights, these two divide by the weights' sum. */
    bool weighted = td_op_is_among(instruction, " l1_loss mse_loss ") &&
                    td_argument_at(instruction, 5, "weight");
    return use->role != TD_BATCH_MEAN || (!strcmp(reduction, "mean") && !weighted);
}

static bool check_class_loss(td_rule_use *use)
{
    const td_batch_value *input = argument(use, 0, "input"), *target = argument(use, 1, "target");
    if (!input->role || !target->role || input->rank < 2 || !check_loss(use))
        return false;
    if (use->role == TD_BATCH_MEAN && target->rank < input->rank)
        use->role = TD_BATCH_LATE, use->place = TD_COUNTED_LOSS;
    return true;
}

/* ---- The table */

#define ALL_BUT_FIRST (~1u)

static const td_batch_rule rules[] = {
    {" $size $numel ", INDEXES, .check = check_size},
    {" $same clone contiguous detach to ", BROADCASTS | MOVES},
    {" $choose abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bernoulli bitwise_and"
     " bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor broadcast_tensors"
     " ceil celu clamp cos cosh div dropout elu eq erf erfc erfinv exp exp2 expand_as expm1"
     " straight_through"
     " feature_dropout floor floor_divide fmod full_like ge gelu gt hardsigmoid hardswish hardtanh"
     " isclose isfinite isinf isnan le leaky_relu lerp log log10 log1p log2 logaddexp logical_and"
     " logical_not logical_or logical_xor logit logsigmoid lt masked_fill maximum minimum mish mul"
     " nan_to_num ne neg ones_like pow rand_like randint_like randn_like reciprocal relu relu6"
     " remainder round rsqrt selu sigmoid sign silu sin sinh softplus softsign sqrt square sub tan"
     " tanh threshold trunc where xlogy zeros_like ",
     BROADCASTS},
    {" bucketize isin ", KEEPS_RANK, ALL_BUT_FIRST},
    {" searchsorted ", KEEPS_RANK, ~2u},

    /* Shapes */
    {" movedim permute select t transpose unbind unsqueeze ", MOVES},
    {" squeeze ", MOVES, .check = check_squeeze},
    {" flatten reshape unflatten view ", MOVES | SIZED | RESHAPES},
    {" expand ", MOVES | SIZED | CREATES | BROADCASTS},
    {" full ones rand randint randn repeat tile zeros ", SIZED | CREATES},
    {" arange ", CREATES | ANY_SIZE, .check = check_arange},
    {" slice ", MOVES | KEEPS_RANK | ANY_SIZE, .check = check_slice},
    {" slice_scatter ", KEEPS_RANK | ANY_SIZE, .check = check_slice_scatter},
    {" repeat_interleave ", RESHAPES | ANY_SIZE, ALL_BUT_FIRST, .check = check_interleave},
    {" pad ", KEEPS_RANK, .check = check_pad},

    /* Where these work along the batch, their results lack it. */
    {" all amax amin any argmax argmin logsumexp prod ", .reduces = 1},
    {" norm ", .reduces = 2},
    {" bmm count_nonzero diag_embed dot matmul max min mm mv outer stack std std_mean tensordot var"
     " var_mean "},
    {" cosine_similarity ", ALIGNED},
    {" einsum ", .check = check_einsum},
    {" embedding ", 0, ALL_BUT_FIRST},
    {" one_hot ", .check = check_one_hot},

    /* Along named dimensions */
    {" cummax cummin cumprod cumsum log_softmax narrow softmax ", KEEPS_RANK,
     .along = {"dim", 1, EVERY_DIM}},
    {" argsort glu sort ", KEEPS_RANK, .along = {"dim", 1, -1}},
    {" cat ", KEEPS_RANK, .along = {"dim", 1, 0}},
    {" chunk split tensor_split ", KEEPS_RANK, ALL_BUT_FIRST, .along = {"dim", 2, 0}},
    {" diff topk ", KEEPS_RANK, .along = {"dim", 2, -1}},
    {" normalize take_along_dim ", KEEPS_RANK, .along = {"dim", 2, EVERY_DIM}},
    {" flip ", KEEPS_RANK, .along = {"dims", 1, EVERY_DIM}, .check = check_flip},
    {" roll ", KEEPS_RANK, .along = {"dims", 2, EVERY_DIM}},
    {" unfold_dim ", .along = {"dimension", 1, EVERY_DIM}},
    {" select_scatter ", .along = {"dim", 2, EVERY_DIM}},
    {" index_select ", .along = {"dim", 1, EVERY_DIM}},
    {" index_add index_copy index_fill ", 0, 1 << 2, .along = {"dim", 1, EVERY_DIM}},
    {" gather ", ALIGNED, .along = {"dim", 1, EVERY_DIM}, .check = check_gather},
    {" scatter scatter_add scatter_reduce ", KEEPS_RANK, .along = {"dim", 1, EVERY_DIM},
     .check = check_all_cut},
    {" index index_put ", INDEXES, .check = check_indices},

    /* Layers */
    {" linear multinomial ", KEEPS_RANK, ALL_BUT_FIRST, .trailing = 1},
    {" embedding_bag ", 0, ALL_BUT_FIRST, .trailing = 1},
    {" addmm baddbmm cdist gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell ", .trailing = 1},
    {" tril triu ", BROADCASTS, .trailing = 2},
    {" scaled_dot_product_attention ", BROADCASTS, .trailing = 2, .check = check_attention},
    {" layer_norm rms_norm ", KEEPS_RANK, ALL_BUT_FIRST, .check = check_normalized_shape},
    {" adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d"
     " adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d conv1d conv2d "
     "conv3d"
     " conv_transpose1d conv_transpose2d conv_transpose3d group_norm instance_norm interpolate"
     " max_pool1d max_pool2d max_pool3d pixel_shuffle pixel_unshuffle prelu ",
     LEADING | KEEPS_RANK, ALL_BUT_FIRST},
    {" affine_grid fold grid_sample unfold ", LEADING | SIZED},
    {" batch_norm batch_norm_stats ", LEADING | KEEPS_RANK, ALL_BUT_FIRST,
     .check = check_batch_norm},
    {" gru lstm rnn_relu rnn_tanh ", 0, ~3u, .check = check_recurrent},

    /* Sums and means over the batch */
    {" mean sum ", .reduces = 1, .check = check_sum},
    {" cross_entropy nll_loss ", LEADING, ~3u, .reduction = 6, .check = check_class_loss},
    {" binary_cross_entropy binary_cross_entropy_with_logits ", BROADCASTS, .reduction = 5,
     .check = check_loss},
    {" kl_div l1_loss mse_loss smooth_l1_loss ", BROADCASTS, .reduction = 4, .check = check_loss},
    {" huber_loss ", BROADCASTS, .reduction = 2, .check = check_loss},
};

const td_batch_rule *td_batch_rule_of(const Td__Instruction *instruction)
{
    for (size_t i = 0; i < TD_COUNT(rules); i++)
        if (td_op_is_among(instruction, rules[i].ops))
            return &rules[i];
    return NULL;
}
