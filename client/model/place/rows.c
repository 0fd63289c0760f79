/* Follows the batch's rows through one instruction, by its op's rule. */
#include <math.h>

#include "client/model/place/batch_rules.h"
#include "client/model/place/instructions.h"
#include "common/memory.h"

static const char mixes[] = "mixes the examples of a batch";

static const char *check_number(const td_rule_use *use, const td_batch_value *number, bool in_list)
{
    unsigned flags = use->rule->flags;
    bool is_size =
        (flags & SIZED) && (in_list || !td_op_is_among(use->instruction, " full randint "));
    if ((flags & ANY_SIZE) ||
        (is_size && (number->role == TD_BATCH_MULTIPLE || (flags & RESHAPES))))
        return NULL;
    return "depends on the size of the batch";
}

/* `position` is that of its argument, or SIZE_MAX for a keyword. */
static const char *check_rows(td_rule_use *use, const td_batch_value *rows, size_t position)
{
    const td_batch_rule *rule = use->rule;
    if (rows->role == TD_BATCH_POSITIONS && !(rule->flags & (MOVES | INDEXES)))
        return "depends on the examples' positions in the batch";
    const td_batch_value *first = use->rows = use->rows ? use->rows : rows;
    bool fine = rows->size == first->size && rows->outer == first->outer &&
                (!(rule->flags & (BROADCASTS | KEEPS_RANK | ALIGNED)) ||
                 rows->from_end == first->from_end) &&
                (!(rule->flags & LEADING) || rows->from_end + 1 == rows->rank) &&
                !(position < 32 ? rule->whole >> position & 1 : rule->whole) &&
                rows->from_end >= rule->trailing;
    if (fine && rule->along.key && position == 0)
        fine = !td_rule_works_along(use, rows, rule->along.position, rule->along.key,
                                    rule->along.absent);
    return fine ? NULL : mixes;
}

static const char *check_operands(td_rule_use *use)
{
    Td__Operand **end = end_of(use), **at = use->instruction->operands;
    for (size_t position = 0; at < end; position++) {
        Td__Operand **start = at, **next = td_operand_after(at, end);
        for (; at < next; at++) {
            const td_batch_value *value = value_at(use, *at);
            const char *fault =
                td_batch_is_number(value) ? check_number(use, value, at != start)
                : value->role
                    ? check_rows(use, value, position && *(*start)->key ? SIZE_MAX : position)
                    : NULL;
            if (fault)
                return fault;
        }
    }
    return NULL;
}

bool td_batch_find_rows(td_batch *batch, uint32_t number)
{
    const td_model_value *known = &batch->graph->values[number];
    td_batch_value *value = &batch->values[number];
    size_t found = 0;
    for (size_t i = 0; known->dtype && i < known->rank; i++)
        if (known->sizes[i].symbols & batch->symbols) {
            found++;
            value->from_end = known->rank - 1 - i;
            value->size = known->sizes[i].example;
        }
    value->role = TD_BATCH_ROWS;
    value->rank = known->rank;
    value->outer = 1;
    return found == 1 && value->size > 0 && value->size % batch->example == 0;
}

/* The product of the sizes before the batch's dimension, or 0 if they are not known. */
static double elements_before(const td_rule_use *use, const td_batch_value *rows)
{
    const td_model_value *known = known_of(use, rows);
    double product = rows->rank != 0;
    for (size_t i = 0; i + rows->from_end + 1 < rows->rank; i++)
        product *= known->known ? (double)known->sizes[i].example : 0;
    return product;
}

/* As many elements must come before the batch in row-major order as did. */
static bool follow_reshape(const td_rule_use *use, td_batch_value *result)
{
    double before = elements_before(use, result);
    if (before <= 0)
        return false;
    result->outer = use->rows->outer * elements_before(use, use->rows) / before;
    return result->outer >= 1 && result->outer == floor(result->outer) &&
           fmod((double)result->size, result->outer * (double)use->batch->example) == 0;
}

/* It handles one dimension, which is all that the import's own reductions need. */
static bool infer_reduced(const td_rule_use *use, td_batch_value *result)
{
    const td_batch_value *rows = use->rows;
    Td__Operand **dim = td_argument_at(use->instruction, use->rule->reduces, "dim");
    Td__Operand **keep = td_argument_at(use->instruction, use->rule->reduces + 1, "keepdim");
    if (!rows->rank || td_rule_works_along(use, rows, use->rule->reduces, "dim", EVERY_DIM) ||
        (*dim)->kind_case != TD__OPERAND__KIND_INTEGER ||
        (keep && (*keep)->kind_case != TD__OPERAND__KIND_BOOLEAN))
        return false;
    size_t from_end = (size_t)(-1 - (*dim)->integer) + ((*dim)->integer < 0 ? 0 : rows->rank);
    bool removes = !keep || !(*keep)->boolean;
    result->rank = rows->rank - removes;
    result->from_end = rows->from_end - (removes && from_end < rows->from_end);
    result->size = rows->size;
    return from_end < rows->rank;
}

/* For a value that the import made, whose shape the export does not give. */
static bool infer_rows(const td_rule_use *use, td_batch_value *result)
{
    if (use->rows && use->rule->reduces)
        return infer_reduced(use, result);
    if (!use->rows || !(use->rule->flags & (BROADCASTS | KEEPS_RANK)) || (use->rule->flags & SIZED))
        return false;
    result->rank = use->rows->rank;
    result->from_end = use->rows->from_end;
    result->size = use->rows->size;
    EACH_READ(number, use->instruction) {
        const td_model_value *known = &use->batch->graph->values[number];
        size_t rank = known->known ? known->rank : use->batch->values[number].rank;
        if ((use->rule->flags & BROADCASTS) && result->rank)
            result->rank = rank || known->known ? TD_MAX(result->rank, rank) : 0;
    }
    return true;
}

static const char *give_rows(const td_rule_use *use, uint32_t number)
{
    td_batch_value *result = &use->batch->values[number];
    if (!use->batch->graph->values[number].known) {
        if (!infer_rows(use, result))
            return "is not known to keep the examples of a batch apart";
    } else if (!td_batch_find_rows(use->batch, number)) {
        return mixes;
    }
    if (!use->rows)
        return NULL;
    result->outer = use->rows->outer;
    bool reshapes = use->rule->flags & RESHAPES;
    if (reshapes && !follow_reshape(use, result))
        return mixes;
    return result->size == use->rows->size || (reshapes && use->role == TD_BATCH_ROWS) ? NULL
                                                                                       : mixes;
}

const char *td_batch_apply_rule(td_batch *batch, const Td__Instruction *instruction,
                                td_batch_place *place)
{
    td_rule_use use = {.batch = batch, .instruction = instruction, .role = TD_BATCH_ROWS};
    use.rule = td_batch_rule_of(instruction);
    if (!use.rule)
        return "is not known to keep the examples of a batch apart";
    const char *fault = check_operands(&use);
    if (fault)
        return fault;
    if ((!use.rows && !(use.rule->flags & CREATES)) || (use.rule->check && !use.rule->check(&use)))
        return mixes;
    if (use.role >= TD_BATCH_SUM && instruction->condition)
        return "reduces the batch inside a branch";
    if (use.rows && (use.rule->flags & MOVES))
        use.role = use.rows->role;
    for (size_t r = 0; r < instruction->n_results; r++) {
        uint32_t number = instruction->results[r];
        if (!number)
            continue;
        if ((use.role == TD_BATCH_ROWS || use.role == TD_BATCH_POSITIONS) &&
            (fault = give_rows(&use, number)))
            return fault;
        batch->values[number].role = use.role;
    }
    *place = use.place;
    return NULL;
}
