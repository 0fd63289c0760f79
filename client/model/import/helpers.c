#include "client/model/import/helpers.h"

#include <string.h>

#include "client/model/import/complex.h"
#include "client/model/import/numbers.h"
#include "client/model/import/sizes.h"
#include "client/model/import/variables.h"
#include "common/memory.h"

typedef td_term helper_function(td_importer *im, td_aten_call *call, const td_term *args);

static td_model_value shape_of(td_importer *im, td_term tensor)
{
    const td_model_value *shape = td_term_shape(im, tensor);
    if (!shape)
        td_import_refuse(im, "an argument that is not a tensor of known sizes");
    return shape ? *shape : (td_model_value){0};
}

static void check_stated(td_importer *im, td_term tensor)
{
    if (tensor.variable && tensor.variable->misstated)
        td_import_refuse(im, "sizes that follow from an LSTM's last state, which the export has "
                             "wrong; reshape that first");
}

static const td_json_item *meta_of(td_term tensor)
{
    return tensor.variable ? tensor.variable->meta : NULL;
}

/* A dimension that may count from the end, or `rank` if it is not one. */
static size_t dimension(td_term dim, size_t rank)
{
    if (dim.kind != TD_TERM_INT || dim.integer < -(int64_t)rank || dim.integer >= (int64_t)rank)
        return rank;
    return (size_t)(dim.integer + (dim.integer < 0 ? (int64_t)rank : 0));
}

static td_term size_along(td_importer *im, td_term tensor, td_term dim)
{
    check_stated(im, tensor);
    const td_model_value *shape = td_term_shape(im, tensor);
    size_t d = shape ? dimension(dim, shape->rank) : 0;
    td_model_size *size = shape && d < shape->rank ? &shape->sizes[d] : NULL;
    if (size && !size->symbols)
        return TD_INT_TERM(size->example);
    td_term term = td_emit(im, "$size", TD_TERMS(tensor, size ? TD_INT_TERM(d) : dim), 1);
    td_term_describe(im, term, (td_model_value){.known = size != NULL, .sizes = size});
    return term;
}

static td_term size(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    return size_along(im, args[0], args[1]);
}

static td_term sizes(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_term list = td_term_list(im, shape_of(im, args[0]).rank);
    for (size_t d = 0; d < list.count; d++)
        list.items[d] = size_along(im, args[0], TD_INT_TERM(d));
    return list;
}

static td_term rank(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    check_stated(im, args[0]);
    return TD_INT_TERM(shape_of(im, args[0]).rank);
}

static td_term dtype_of(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    return TD_TEXT_TERM(td_dtype_name(shape_of(im, args[0]).dtype));
}

static td_term cast(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_dtype dtype = args[1].kind == TD_TERM_TEXT ? td_dtype_find(args[1].text) : TD_NO_DTYPE;
    return td_emit_cast(im, args[0], dtype);
}

static td_term length(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)im, (void)call;
    return TD_INT_TERM(args[0].count);
}

static td_term range(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    int64_t start = args[0].integer, end = args[1].integer;
    bool fits = args[0].kind == TD_TERM_INT && args[1].kind == TD_TERM_INT &&
                start >= -TD_MAX_RANK && end <= TD_MAX_RANK;
    if (!fits)
        td_import_refuse(im, "a dimension that is out of range");
    td_term list = td_term_list(im, fits && end > start ? (size_t)(end - start) : 0);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = TD_INT_TERM(start + (int64_t)i);
    return list;
}

static td_term reversed(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_term list = td_term_list(im, args[0].count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = args[0].items[list.count - 1 - i];
    return list;
}

static td_term inverse_order(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_term list = td_term_list(im, args[0].count);
    for (size_t i = 0; i < list.count; i++) {
        size_t d = dimension(args[0].items[i], list.count);
        if (d < list.count)
            list.items[d] = TD_INT_TERM(i);
    }
    return list;
}

static td_term seed(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call, (void)args;
    return (td_term){.kind = TD_TERM_SEED, .value = ++im->seeds};
}

static td_term mode(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    Td__Graph *graph = im->graph->graph;
    if (graph->mode != TD__GRAPH__MODE__TRAIN)
        graph->mode = td_term_is_true(args[0]) ? TD__GRAPH__MODE__TRAIN : TD__GRAPH__MODE__EVAL;
    return args[0];
}

static td_term update(td_importer *im, td_aten_call *call, const td_term *args)
{
    if (!args[0].variable || call->write_count == TD_MAX_ATEN_WRITES) {
        td_import_refuse(im, "an update of what is not a tensor");
        return TD_NO_TERM;
    }
    call->writes[call->write_count].variable = args[0].variable;
    call->writes[call->write_count++].term = args[1];
    return args[1];
}

static td_term refuse(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_import_refuse(im, "%s", args[0].text);
    return TD_NO_TERM;
}

static td_term require(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_emit_require(im, args, 2);
    return TD_NO_TERM;
}

static td_term unchanged(td_importer *im, td_aten_call *call, const td_term *args)
{
    const td_json_item *from = meta_of(args[0]), *to = call->result_meta;
    td_exported_layout a = td_exported_layout_of(im, from), b = td_exported_layout_of(im, to);
    bool same = shape_of(im, args[0]).dtype == call->result_dtype && a.rank == b.rank &&
                strcmp(td_json_text(td_json_member(from, "device"), "type"),
                       td_json_text(td_json_member(to, "device"), "type")) == 0;
    for (size_t d = 0; same && d < a.rank; d++)
        same = a.sizes[d] == 1 || a.strides[d] == b.strides[d];
    return TD_BOOL_TERM(same);
}

static td_term stride(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    const td_json_item *strides = td_json_member(meta_of(args[0]), "strides");
    return td_size_evaluate(im, td_json_at(strides, dimension(args[1], td_json_count(strides))));
}

static td_term storage_offset(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    return td_size_evaluate(im, td_json_member(meta_of(args[0]), "storage_offset"));
}

static td_term stored_order(td_importer *im, td_aten_call *call, const td_term *args)
{
    (void)call;
    td_exported_layout layout = td_exported_layout_of(im, meta_of(args[0]));
    td_term order = td_term_list(im, layout.rank);
    uint64_t step = 1;
    for (size_t i = order.count; i-- > 0;) {
        size_t d = 0;
        while (d < layout.rank && layout.sizes[d] != 1 &&
               (layout.sizes[d] < 0 || (uint64_t)layout.strides[d] != step))
            d++;
        if (d == layout.rank) {
            td_import_refuse(im, "an input with gaps or repeats among its elements");
            break;
        }
        order.items[i] = TD_INT_TERM(d);
        step *= (uint64_t)layout.sizes[d];
        layout.sizes[d] = -1;
    }
    return order;
}

static const struct row_helper {
    const char *name;
    size_t count;
    helper_function *function; /* NULL for the instruction of that name with a '$' */
} helpers[] = {
    {"cast", 2, cast},
    {"dtype_of", 1, dtype_of},
    {"fourier", 4, td_complex_fourier},
    {"inverse_order", 1, inverse_order},
    {"item", 1, NULL},
    {"len", 1, length},
    {"mode", 1, mode},
    {"numel", 1, NULL},
    {"range", 2, range},
    {"rank", 1, rank},
    {"refuse", 1, refuse},
    {"require", 2, require},
    {"reversed", 1, reversed},
    {"same", 1, NULL},
    {"seed", 0, seed},
    {"size", 2, size},
    {"sizes", 1, sizes},
    {"storage_offset", 1, storage_offset},
    {"stored_order", 1, stored_order},
    {"stride", 2, stride},
    {"unchanged", 1, unchanged},
    {"update", 2, update},
};

bool td_helper_call(td_importer *im, td_aten_call *call, const char *name, td_term *args,
                    size_t count, td_term *result)
{
    for (const struct row_helper *h = helpers; h < helpers + TD_COUNT(helpers); h++) {
        if (h->count == count && strcmp(h->name, name) == 0) {
            *result = h->function ? h->function(im, call, args)
                                  : td_emit(im, td_import_text(im, "$%s", name), args, count, 1);
            return true;
        }
    }
    return false;
}
