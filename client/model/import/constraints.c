#include "client/model/import/constraints.h"

#include <inttypes.h>

#include "client/model/import/numbers.h"
#include "client/model/import/refusals.h"
#include "client/model/import/sizes.h"
#include "common/memory.h"

enum {
    /* PyTorch takes every dynamic size for at least 2, and does not hold a call to that. */
    ASSUMED_LEAST = 2
};

/* One size of an input. */
typedef struct input_size {
    const char *subject; /* "input x: dimension 0" */
    const char *source;  /* "dimension 0 of input x" */
    td_term term;
    const td_json_item *exported;
} input_size;

static void number_symbols(td_importer *im, const td_json_item *size)
{
    const char *cursor = NULL;
    for (td_size_symbol *symbol; (symbol = td_size_next_symbol(im, size, &cursor));) {
        if (symbol->bit == 1ULL << 63 && im->numbered_count < TD_COUNT(im->numbered)) {
            symbol->bit = 1ULL << im->numbered_count;
            im->numbered[im->numbered_count++] = symbol;
        }
        if (td_size_is_symbol(size))
            symbol->example = td_size_example(im, size);
    }
}

void td_constraints_number_symbols(td_importer *im, const td_json_item *meta)
{
    number_symbols(im, meta);
    TD_JSON_EACH(size, td_json_member(meta, "sizes"))
    number_symbols(im, size);
}

static void require_bound(td_importer *im, const input_size *size, const char *op, int64_t bound,
                          const char *words)
{
    const char *text =
        td_import_text(im, "%s must be %s%" PRId64 ", not ", size->subject, words, bound);
    td_emit_require(im, TD_TERMS(td_number_binary(im, op, size->term, TD_INT_TERM(bound)),
                                 TD_TEXT_TERM(text), size->term));
}

/* The size is `scale` times the symbol plus `offset`. */
static void require_range(td_importer *im, const input_size *size, td_size_symbol *symbol,
                          int64_t scale, int64_t offset)
{
    __int128 least = (__int128)scale * symbol->least + offset;
    __int128 most = (__int128)scale * symbol->most + offset;
    if (least > ASSUMED_LEAST && least <= INT64_MAX)
        require_bound(im, size, "$ge", (int64_t)least, "at least ");
    if (symbol->most < INT64_MAX && most >= 0 && most < INT64_MAX)
        require_bound(im, size, "$le", (int64_t)most, "at most ");
    symbol->source = size->source;
    im->graph->least[__builtin_ctzll(symbol->bit)] = least > ASSUMED_LEAST ? symbol->least : 1;
}

static td_term size_at(td_importer *im, const input_size *size, td_size_symbol *symbol, int64_t at)
{
    symbol->term = TD_INT_TERM(at);
    return td_size_evaluate(im, size->exported);
}

/* Finds a symbol that no input has as its size, from a size such as 2 * s + 1. */
static void solve(td_importer *im, const input_size *size, td_size_symbol *symbol)
{
    td_term offset = size_at(im, size, symbol, 0);
    td_term scale = td_number_binary(im, "$sub", size_at(im, size, symbol, 1), offset);
    td_term far = td_aten_compose(im, "a * 997 + b", TD_TERMS(scale, offset));
    if (scale.kind != TD_TERM_INT || offset.kind != TD_TERM_INT || scale.integer <= 0 ||
        !td_terms_equal(far, size_at(im, size, symbol, 997))) {
        td_import_refuse(im, "a size that is no multiple of one other size plus a constant");
        return;
    }
    const char *text =
        offset.integer == 0
            ? td_import_text(im, "%s must be a multiple of %" PRId64 ", not ", size->subject,
                             scale.integer)
            : td_import_text(im, "%s must be %" PRId64 " * n + %" PRId64 " for a whole n, not ",
                             size->subject, scale.integer, offset.integer);
    td_term fits = td_aten_compose(im, "(a - b) % c == 0", TD_TERMS(size->term, offset, scale));
    if (scale.integer > 1)
        td_emit_require(im, TD_TERMS(fits, TD_TEXT_TERM(text), size->term));
    require_range(im, size, symbol, scale.integer, offset.integer);
    symbol->term = td_aten_compose(im, "(a - b) // c", TD_TERMS(size->term, offset, scale));
}

static void require_size(td_importer *im, const input_size *size)
{
    const char *cursor = NULL, *source = NULL;
    for (td_size_symbol *symbol; (symbol = td_size_next_symbol(im, size->exported, &cursor));) {
        source = symbol->source;
        if (symbol->term.kind != TD_TERM_NONE)
            continue;
        if (td_size_is_symbol(size->exported)) {
            symbol->term = size->term;
            require_range(im, size, symbol, 1, 0);
        } else {
            solve(im, size, symbol);
        }
        return;
    }
    td_term expected = td_size_evaluate(im, size->exported);
    td_term equal = td_number_binary(im, "$eq", size->term, expected);
    const char *reason = source ? td_import_text(im, " to go with %s, not ", source) : ", not ";
    td_emit_require(im,
                    TD_TERMS(equal, TD_TEXT_TERM(td_import_text(im, "%s must be ", size->subject)),
                             expected, TD_TEXT_TERM(reason), size->term));
}

static bool is_derived(td_importer *im, const td_json_item *size)
{
    const char *cursor = NULL;
    return !td_size_is_symbol(size) && td_size_next_symbol(im, size, &cursor);
}

static void require_input(td_importer *im, const td_exported_input *input, bool derived)
{
    td_model_value shape = input->term.variable->shape;
    const char *name = td_import_text(im, "input %s", input->name);
    if (shape.known && shape.dtype == TD_NO_DTYPE && is_derived(im, input->meta) == derived)
        require_size(im, &(input_size){name, name, input->term, input->meta});
    const td_json_item *exported = td_json_first(td_json_member(input->meta, "sizes"));
    for (size_t d = 0; exported && d < shape.rank; d++, exported = exported->next) {
        if (is_derived(im, exported) != derived)
            continue;
        input_size size = {td_import_text(im, "%s: dimension %zu", name, d),
                           td_import_text(im, "dimension %zu of %s", d, name),
                           td_emit(im, "$size", TD_TERMS(input->term, TD_INT_TERM(d)), 1),
                           exported};
        td_term_describe(im, size.term, (td_model_value){.known = true, .sizes = &shape.sizes[d]});
        require_size(im, &size);
    }
    td_refusal_list(im, name);
}

void td_constraints_require_sizes(td_importer *im, const td_json_item *ranges,
                                  const td_exported_input *inputs, size_t count)
{
    TD_JSON_EACH(range, td_json_is(ranges, TD_JSON_OBJECT) ? ranges : NULL)
    {
        td_size_symbol *symbol = td_name_find(&im->symbols, range->key);
        const td_json_item *least = td_json_member(range, "min_val");
        const td_json_item *most = td_json_member(range, "max_val");
        if (symbol && td_json_is(least, TD_JSON_INT))
            symbol->least = least->integer;
        if (symbol && td_json_is(most, TD_JSON_INT))
            symbol->most = most->integer;
    }
    for (size_t i = 0; i < 2 * count && im->status == TD_OK; i++)
        require_input(im, &inputs[i % count], i >= count);
}
