/* Views that bring tensors to one shape, or move their dimensions. */
#include "daemon/ops/shapes/shapes.h"

static td_tensor *expand_as(td_scope *s, td_application *app)
{
    return td_do(s, "expand", app->args[0], td_shape_of(app->args[1].tensor));
}

static td_tensor *yield_broadcast(td_scope *s, td_application *app, size_t count,
                                  td_tensor *const *tensors)
{
    TD_REQUIRE(s, count > 0, "the list of tensors is empty");
    td_shape shape = td_broadcast(s, count, tensors);
    for (size_t i = 0; i < count; i++)
        td_yield(s, app, td_do(s, "expand", tensors[i], td_sizes(&shape)));
    return NULL;
}

static td_tensor *broadcast_tensors(td_scope *s, td_application *app)
{
    return yield_broadcast(s, app, app->args[0].count, app->args[0].tensors);
}

static td_tensor *meshgrid(td_scope *s, td_application *app)
{
    td_tensor *const *tensors = app->args[0].tensors;
    size_t count = app->args[0].count;
    const char *indexing = app->args[1].string;
    bool swaps = indexing && td_choice(s, "indexing", indexing, "ij|xy") == 1 && count > 1;
    if (!td_check_rank(s, count))
        return &s->placeholder;
    td_tensor *axes[TD_MAX_RANK];
    for (size_t i = 0; i < count; i++) {
        TD_REQUIRE(s, tensors[i]->rank <= 1, "tensor %zu of shape %s is not a vector", i,
                   TD_SHAPE(tensors[i]));
        td_check_same_dtype(s, tensors[0], tensors[i]);
        int64_t shape[TD_MAX_RANK];
        for (size_t d = 0; d < count; d++)
            shape[d] = d == (swaps && i < 2 ? 1 - i : i) ? tensors[i]->count : 1;
        axes[i] = td_do(s, "reshape", tensors[i], td_ints(count, shape));
    }
    return yield_broadcast(s, app, count, axes);
}

static td_tensor *movedim(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *from = &app->args[1], *to = &app->args[2];
    TD_REQUIRE(s, from->count == to->count, "there are %zu sources for %zu destinations",
               from->count, to->count);
    unsigned moved = td_dim_mask(s, from, x->rank), taken = td_dim_mask(s, to, x->rank);
    if (from->count == 0 || td_failed(s))
        return x;
    int64_t order[TD_MAX_RANK];
    for (size_t i = 0; i < from->count; i++)
        order[td_dim(s, to->ints[i], x->rank)] = td_dim(s, from->ints[i], x->rank);
    for (int d = 0, next = 0; d < x->rank; d++) {
        if (taken >> d & 1)
            continue;
        while (moved >> next & 1)
            next++;
        order[d] = next++;
    }
    return td_do(s, "permute", x, td_ints((size_t)x->rank, order));
}

static const td_op ops[] = {
    {.name = "expand_as",
     .schema = "(Tensor input, Tensor other) -> Tensor",
     .summary = "Expands the input to the other's shape.",
     .compose = expand_as,
     .mixes_devices = true,
     .work = td_work_none,
     .samples = "f[3,1] F[2,3,4]; f[] i2[0]"},
    {.name = "broadcast_tensors",
     .schema = "(Tensor... tensors) -> Tensor[]",
     .summary = "Expands each tensor to the shape that all broadcast to.",
     .compose = broadcast_tensors,
     .work = td_work_none,
     .samples = "f[3,1] f[2] i3[]; f[2]"},
    {.name = "meshgrid",
     .schema = "(Tensor... tensors, str? indexing=None) -> Tensor[]",
     .summary = "Expands each vector to a grid with one dimension a vector. Indexing 'xy' swaps "
                "the first two, and 'ij' does not.",
     .compose = meshgrid,
     .work = td_work_none,
     .samples = "f[2] f[3]; f[2],f[3],f[] indexing=xy; f[0] indexing=xy"},
    {.name = "movedim",
     .schema = "(Tensor input, int[] source, int[] destination) -> Tensor",
     .summary = "Moves dimensions to new places. The others keep their order.",
     .compose = movedim,
     .work = td_work_none,
     .samples = "f[2,3,4] 0 -1; f[2,3,4,1] [3,0] [0,2]; f[] 0 0; f[2] [] []"},
};

TD_OP_TABLE(broadcasts, "Shapes", ops);
