#include "client/model/import/twins.h"

#include <string.h>

#include "client/model/import/numbers.h"
#include "common/memory.h"

/* With a sum, which micro-batches can finish. Two NaNs count as equal. */
static const char equality[] =
    "item(sum(logical_and(ne(a, b), logical_or(eq(a, a), eq(b, b))))) == 0";

static void mark_read(bool *read, Td__Operand *const *operands, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (operands[i]->kind_case == TD__OPERAND__KIND_VALUE)
            read[operands[i]->value] = true;
    }
}

/* For each value, whether anything reads its elements. The caller frees it. */
static bool *find_read(const td_importer *im)
{
    const Td__Graph *graph = im->graph->graph;
    bool *read = TD_NEW_ARRAY(bool, graph->value_count);
    mark_read(read, graph->results, graph->n_results);
    for (size_t i = 0; i < im->stage->n_instructions; i++) {
        const Td__Instruction *instruction = im->stage->instructions[i];
        if (!td_word_is_among(instruction->op, "$size $numel"))
            mark_read(read, instruction->operands, instruction->n_operands);
    }
    return read;
}

static bool are_alike(const td_model_value *a, const td_model_value *b)
{
    bool alike = a && b && a->dtype == b->dtype && a->rank == b->rank;
    for (size_t d = 0; alike && d < a->rank; d++)
        alike = a->sizes[d].example == b->sizes[d].example;
    return alike;
}

/* The inputs that are read, and that may have been the same tensor as this one. */
static td_term find_twins(td_importer *im, const bool *read, td_term unread,
                          const td_exported_input *inputs, size_t count, const char **names)
{
    td_term twins = td_term_list(im, count);
    size_t found = 0;
    for (size_t i = 0; i < twins.count; i++) {
        if (read[inputs[i].term.value] &&
            are_alike(td_term_shape(im, unread), td_term_shape(im, inputs[i].term))) {
            *names =
                found ? td_import_text(im, "%s or %s", *names, inputs[i].name) : inputs[i].name;
            twins.items[found++] = inputs[i].term;
        }
    }
    twins.count = found;
    return twins;
}

static bool example_shares_memory(const td_importer *im, const td_archive *archive, size_t number,
                                  const td_exported_input *inputs, size_t count)
{
    size_t tensors = 0;
    for (size_t i = 0; i < count; i++)
        tensors += td_term_shape(im, inputs[i].term) != NULL;
    return td_archive_example_storages(archive, number) < tensors;
}

void td_twins_require_equal(td_importer *im, const td_archive *archive, size_t number,
                            const td_exported_input *inputs, size_t count)
{
    TD_AUTO_FREE bool *read = find_read(im);
    bool shares = false;
    for (size_t i = 0; i < count && !td_import_stopped(im); i++) {
        const char *name = inputs[i].name, *others = "";
        if (read[inputs[i].term.value])
            continue;
        td_term twins = find_twins(im, read, inputs[i].term, inputs, count, &others);
        if (twins.count == 0)
            continue;
        if (!shares && !(shares = example_shares_memory(im, archive, number, inputs, count)))
            return;
        td_term equal = TD_NO_TERM;
        for (size_t k = 0; k < twins.count; k++) {
            td_term own = td_aten_compose(im, equality, TD_TERMS(inputs[i].term, twins.items[k]));
            equal = k ? td_number_binary(im, "$or", equal, own) : own;
        }
        const char *text = td_import_text(
            im,
            "input %s must equal %s, since the export's example had one tensor for both; export "
            "the model with a separate tensor for each input",
            name, others);
        td_emit_require(im, TD_TERMS(equal, TD_TEXT_TERM(text)));
        td_model_warn(im->model, "%s", text);
    }
}
