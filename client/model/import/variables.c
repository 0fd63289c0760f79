#include "client/model/import/variables.h"

td_variable *td_variable_new(td_importer *im, td_term term, const td_json_item *meta,
                             td_model_value shape)
{
    td_variable *variable = TD_POOL_NEW(&im->pool, td_variable);
    *variable = (td_variable){.term = term, .meta = meta, .shape = shape, .owner = variable};
    td_term_describe(im, term, shape);
    return variable;
}

/* The first argument, or the one after einsum's equation. */
static size_t viewed_place(const td_aten_call *call)
{
    return call->args[0].kind == TD_TERM_TEXT;
}

/* Of a call on a list of tensors, each result is a view of the item in its place. */
static td_term *viewed_argument(td_term *first, size_t piece)
{
    return first->kind == TD_TERM_LIST && piece < first->count ? &first->items[piece] : first;
}

void td_variable_make_view(td_importer *im, td_variable *variable, const td_aten_call *call,
                           size_t piece)
{
    td_term first = call->args[viewed_place(call)];
    td_variable *parent = viewed_argument(&first, piece)->variable;
    if (!parent)
        return;
    variable->parent = parent;
    variable->owner = parent->owner;
    variable->writes = parent->owner->writes;
    variable->view = call;
    variable->piece = piece;
    variable->no_grad = im->region.no_grad;
}

/* The call that made a view, with another tensor in the parent's place. */
static td_aten_call call_on(td_importer *im, const td_variable *view, td_term parent)
{
    td_aten_call call = *view->view;
    td_term *viewed = &call.args[viewed_place(&call)];
    if (viewed->kind == TD_TERM_LIST && td_import_spend(im, viewed->count))
        viewed->items = td_pool_copy(&im->pool, viewed->items, viewed->count * sizeof(td_term));
    td_term *argument = viewed_argument(viewed, view->piece);
    parent.key = argument->key;
    parent.variable = view->parent;
    *argument = parent;
    return call;
}

static td_term view_of(td_importer *im, const td_variable *view, td_term parent)
{
    td_aten_call call = call_on(im, view, parent);
    td_term results = td_aten_expand(im, &call);
    return results.kind == TD_TERM_LIST && view->piece < results.count ? results.items[view->piece]
                                                                       : results;
}

/* The elements of `values`, with the gradient of `old`. */
static td_term with_old_gradient(td_importer *im, td_term old, td_term values)
{
    td_import_region region = im->region;
    im->region.no_grad = false;
    if (td_term_has_gradient(im, old))
        values = td_aten_compose(im, "straight_through(a, detach(b))", TD_TERMS(old, values));
    else if (td_term_has_gradient(im, values))
        values = td_aten_compose(im, "detach(a)", TD_TERMS(values));
    im->region = region;
    return values;
}

static void set_term(td_importer *im, td_variable *variable, td_term term)
{
    variable->term = term;
    variable->writes = variable->owner->writes;
    td_term_describe(im, term, variable->shape);
}

/* The variable and its ancestors below `top`, in that order. */
static td_variable **chain_below(td_importer *im, td_variable *variable, const td_variable *top,
                                 size_t *count)
{
    *count = 0;
    for (const td_variable *v = variable; v != top; v = v->parent)
        (*count)++;
    *count = td_import_spend(im, *count) ? *count : 0;
    td_variable **chain = TD_POOL_ARRAY(&im->pool, td_variable *, *count);
    for (size_t i = 0; i < *count; i++, variable = variable->parent)
        chain[i] = variable;
    return chain;
}

static void refresh(td_importer *im, td_variable *variable)
{
    const td_variable *fresh = variable;
    while (fresh->writes != variable->owner->writes)
        fresh = fresh->parent;
    td_import_region region = im->region;
    size_t count;
    for (td_variable **chain = chain_below(im, variable, fresh, &count); count-- > 0;) {
        td_variable *view = chain[count];
        im->region.no_grad = view->no_grad;
        set_term(im, view,
                 view->view->kind == TD_ATEN_DETACH
                     ? with_old_gradient(im, view->term, view->parent->term)
                     : view_of(im, view, view->parent->term));
    }
    im->region = region;
}

td_term td_variable_read(td_importer *im, td_variable *variable)
{
    if (variable->missing)
        td_import_refuse(im, "%s", variable->missing);
    if (variable->writes != variable->owner->writes && im->status == TD_OK)
        refresh(im, variable);
    td_term term = variable->term;
    term.variable = variable;
    return term;
}

/* For any views at all: the same views of the elements' positions say where the new ones go. */
static td_term put_by_position(td_importer *im, td_variable **chain, size_t count, td_term term)
{
    td_variable *base = chain[count - 1]->parent;
    td_term whole = td_variable_read(im, base);
    td_term positions = td_aten_compose(im, "reshape(arange(numel(a)), sizes(a))", TD_TERMS(whole));
    while (count-- > 0) {
        td_model_value shape = chain[count]->parent->shape;
        shape.dtype = TD_INT64;
        td_term_describe(im, positions, shape);
        positions = view_of(im, chain[count], positions);
    }
    return td_aten_compose(im, "reshape(index_put(flatten(a), [flatten(b)], flatten(c)), sizes(a))",
                           TD_TERMS(whole, positions, term));
}

/* The base's value, with `term` in the place of a view of it. */
static td_term put_in_base(td_importer *im, td_variable *view, td_variable *base, td_term term)
{
    size_t count;
    td_variable **chain = chain_below(im, view, base, &count);
    for (size_t i = 0; i < count; i++) {
        if (!chain[i]->view->row->inverse || chain[i]->view->complex)
            return put_by_position(im, chain, count, term);
    }
    for (size_t i = 0; i < count; i++) {
        td_term_describe(im, term, chain[i]->shape);
        td_aten_call call = call_on(im, chain[i], td_variable_read(im, chain[i]->parent));
        term = td_aten_invert(im, &call, term);
    }
    return term;
}

/* The nearest of it and its ancestors whose gradient is its own. */
static td_variable *base_of(td_variable *variable)
{
    while (variable->parent && variable->view->kind != TD_ATEN_DETACH)
        variable = variable->parent;
    return variable;
}

void td_variable_detach(td_importer *im, td_variable *variable, td_term term)
{
    set_term(im, variable, term);
}

void td_variable_write(td_importer *im, td_variable *variable, td_term term)
{
    td_import_region region = im->region;
    td_variable *owner = variable->owner;
    bool keeps_term = !region.no_grad && !variable->no_grad;
    term.variable = NULL;
    td_term_describe(im, term, variable->shape);
    td_term written = term;
    for (td_variable *view = variable; view && td_import_spend(im, 1);) {
        td_variable *base = base_of(view);
        written = put_in_base(im, view, base, written);
        td_term_describe(im, written, base->shape);
        if (im->region.no_grad)
            written = with_old_gradient(im, td_variable_read(im, base), written);
        written.variable = NULL;
        set_term(im, base, written);
        /* Beyond a detach, only the elements change. */
        im->region.no_grad = true;
        view = base->parent;
    }
    im->region = region;
    owner->writes++;
    if (keeps_term)
        set_term(im, variable, term);
}
