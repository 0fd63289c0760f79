#include "client/model/import/complex.h"

#include <string.h>

#include "client/model/import/sizes.h"
#include "client/model/import/variables.h"
#include "common/memory.h"

/* Their real rows serve for each part. The first list may also drop the imaginary one. */
static const char narrowing[] = "_to_copy copy numel size sym_numel sym_size to type_as";
static const char linear[] =
    "add alias cat chunk clone constant_pad_nd contiguous cumsum detach div empty expand expand_as "
    "flatten flip index index_select lift_fresh mean movedim narrow neg new_zeros pad permute "
    "repeat reshape reshape_as resolve_conj roll select slice split split_with_sizes squeeze stack "
    "sub sum t transpose unbind unflatten unsqueeze view view_as zeros zeros_like";
static const char products[] = "bmm einsum matmul mm mul outer";
static const char written_for_pairs[] =
    "_assert_tensor_metadata complex imag polar view_as_complex view_as_real";

/* A view that is made again gets its parent without the variable. */
static bool is_complex(const td_importer *im, td_term term)
{
    return term.variable ? td_exported_is_complex(term.variable->meta)
                         : td_term_shape(im, term) != NULL;
}

static bool has_complex(const td_importer *im, td_term term)
{
    bool found = term.kind == TD_TERM_VALUE && is_complex(im, term);
    for (size_t i = 0; i < term.count; i++)
        found |= has_complex(im, term.items[i]);
    return found;
}

/* Arguments with which an op of the lists is not what the list says. */
static bool has_exception(const td_importer *im, const td_aten_call *call, td_term args)
{
    for (const td_term *arg = args.items; arg < args.items + args.count; arg++) {
        const char *key = arg->key ? arg->key : "";
        if ((strcmp(call->op, "view") == 0 && strcmp(key, "dtype") == 0) ||
            (strcmp(call->op, "div") == 0 && strcmp(key, "other") == 0 && has_complex(im, *arg)))
            return true;
    }
    return false;
}

void td_complex_prepare(td_importer *im, td_aten_call *call, td_term args)
{
    bool gives_complex = td_exported_is_complex(call->result_meta);
    if ((!gives_complex && !has_complex(im, args)) || strncmp(call->op, "fft_", 4) == 0 ||
        td_word_is_among(call->op, written_for_pairs))
        return;
    const td_aten_row *row =
        td_name_find(&im->rows, td_import_text(im, "complex:%s.default", call->op));
    bool gives_real = !call->result_meta || td_dtype_is_floating(call->result_dtype);
    if (row) {
        call->row = row;
        call->kind = row->kind;
    } else if ((gives_real && td_word_is_among(call->op, narrowing)) ||
               (gives_complex && td_word_is_among(call->op, linear) &&
                !has_exception(im, call, args))) {
        call->complex = TD_ATEN_LINEAR;
    } else if (gives_complex && td_word_is_among(call->op, products)) {
        call->complex = TD_ATEN_PRODUCT;
    } else {
        td_import_refuse(im, "complex numbers");
    }
}

/* Part 0 is the real one. The variable stays, for rows that ask how PyTorch keeps the tensor. */
static td_term part_of(td_importer *im, td_term term, unsigned part)
{
    const td_model_value *known = td_term_shape(im, term);
    if (!known)
        return part && term.kind != TD_TERM_NONE ? TD_INT_TERM(0) : term;
    td_model_value shape = *known;
    td_term result = term;
    if (is_complex(im, term) && shape.rank > 0) {
        result = td_aten_compose(im, "select(a, -1, b)", TD_TERMS(term, TD_INT_TERM(part)));
        result.variable = term.variable;
        shape.rank--;
    } else if (part) {
        result = td_aten_compose(im, "zeros_like(a)", TD_TERMS(term));
    }
    td_term_describe(im, result, shape);
    return result;
}

/* Operand i gets the part that bit i of `parts` names; the last bit also serves any further ones.
 */
static td_term with_parts(td_importer *im, td_term term, unsigned parts, size_t *operands)
{
    const char *key = term.key;
    if (term.kind == TD_TERM_LIST) {
        td_term list = td_term_list(im, term.count);
        for (size_t i = 0; i < list.count; i++)
            list.items[i] = with_parts(im, term.items[i], parts, operands);
        term = list;
    } else if (td_term_shape(im, term) || (key && td_word_is_among(key, "other value"))) {
        term = part_of(im, term, (parts >> ((*operands)++ > 0)) & 1);
    }
    term.key = key;
    return term;
}

static td_term expand_parts(td_importer *im, const td_aten_call *call, unsigned parts)
{
    td_aten_call real = *call;
    real.complex = TD_ATEN_REAL;
    const char *whole = strcmp(call->op, "div") == 0 ? "other" : "index indices";
    size_t operands = 0;
    for (td_term *arg = real.args; arg < real.args + real.count; arg++) {
        if (!td_word_is_among(arg->key, whole))
            *arg = with_parts(im, *arg, parts, &operands);
    }
    if (call->complex == TD_ATEN_PRODUCT && operands != 2)
        td_import_refuse(im, "a complex product of %zu factors", operands);
    return td_aten_expand(im, &real);
}

static td_term paired(td_importer *im, td_term real, td_term imaginary)
{
    if (real.variable && real.variable == imaginary.variable) { /* the row gives its argument */
        td_term whole = real.variable->term;
        whole.variable = real.variable;
        return whole;
    }
    if (real.kind != TD_TERM_LIST)
        return td_aten_compose(im, "stack([a, b], -1)", TD_TERMS(real, imaginary));
    for (size_t i = 0; i < real.count && i < imaginary.count; i++)
        real.items[i] = paired(im, real.items[i], imaginary.items[i]);
    return real;
}

td_term td_complex_expand(td_importer *im, td_aten_call *call)
{
    td_term reals = expand_parts(im, call, 0);
    if (!td_exported_is_complex(call->result_meta)) {
        reals.variable = NULL;
        return reals;
    }
    td_term imaginaries = expand_parts(im, call, 3);
    if (call->complex == TD_ATEN_LINEAR)
        return paired(im, reals, imaginaries);
    td_term first = expand_parts(im, call, 1), second = expand_parts(im, call, 2);
    td_term real = td_aten_compose(im, "sub(a, b)", TD_TERMS(reals, imaginaries));
    return paired(im, real, td_aten_compose(im, "add(a, b)", TD_TERMS(first, second)));
}

/* A transform of length n along one dimension, as a product with a matrix. Of a real signal's
 * spectrum only the first half is kept, so on the way back most of its entries count twice. */
static const char transform[] =
    "dim, size, n, norm, inverse, half, dtype = b; "
    "n = n if n != None and n != -1 else 2 * size - 2 if half and inverse else size; "
    "used = $min(size, n // 2 + 1 if half and inverse else n); "
    "rows = unsqueeze(arange(used, dtype='float64'), 1); "
    "angles = remainder(mul(rows, arange(n // 2 + 1 if half and not inverse else n)), n); "
    "angles = mul(angles, (1 if inverse else -1) * 6.283185307179586 / n); "
    "scale = 1 / $sqrt(n) if norm == 'ortho' else 1 / n if (norm == 'forward') != inverse else 1; "
    "scale = mul(add(sign(remainder(mul(rows, 2), n)), 1), scale) if half and inverse else scale; "
    "c, s = [to(mul(cos(angles), scale), dtype), to(mul(sin(angles), scale), dtype)]; "
    "x, y = unbind(movedim(narrow(a, dim, 0, used), dim, -2), -1); "
    "x, y = [sub(matmul(x, c), matmul(y, s)), add(matmul(x, s), matmul(y, c))]; "
    "movedim(stack([x, y], -1), -2, dim)";

td_term td_complex_fourier(td_importer *im, td_aten_call *call, const td_term *args)
{
    td_term input = args[0], lengths = args[1], dims = args[2], z = input;
    td_term dtype = TD_TEXT_TERM(td_dtype_name(call->result_dtype));
    bool inverse = strncmp(call->op, "fft_i", 5) == 0, half = strstr(call->op, "rfft") != NULL;
    if (!is_complex(im, input))
        z = td_aten_compose(im, "x = cast(a, b); stack([x, zeros_like(x)], -1)",
                            TD_TERMS(input, dtype));
    td_term rank =
        td_aten_compose(im, "rank(a) - b", TD_TERMS(input, TD_INT_TERM(is_complex(im, input))));
    dims = td_aten_compose(im, "range(-(len(b) or c), 0) if a == None else a",
                           TD_TERMS(dims, lengths, rank));
    for (size_t i = 0; i < dims.count; i++) {
        td_term dim = td_aten_compose(im, "a % b", TD_TERMS(dims.items[i], rank));
        td_term settings[] = {dim,
                              td_aten_compose(im, "size(a, b)", TD_TERMS(input, dim)),
                              i < lengths.count ? lengths.items[i] : TD_NO_TERM,
                              args[3],
                              TD_BOOL_TERM(inverse),
                              TD_BOOL_TERM(half && i + 1 == dims.count),
                              dtype};
        td_term list = {.kind = TD_TERM_LIST, .items = settings, .count = TD_COUNT(settings)};
        z = td_aten_compose(im, transform, TD_TERMS(z, list));
    }
    return half && inverse ? td_aten_compose(im, "select(a, -1, 0)", TD_TERMS(z)) : z;
}
