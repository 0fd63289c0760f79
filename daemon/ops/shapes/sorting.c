/* Sorting. It is always stable, NaN is above every number, and the two zeros are equal. */
#include <math.h>

#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/poll.h"
#include "daemon/ops/shapes/keys.h"
#include "daemon/ops/shapes/shapes.h"

/* Values of any dtype become keys whose order as unsigned integers is the order wanted. */
typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

enum {
    BLOCK = 512,
    MOST_INSERTED = 64, /* keeping more than this is quicker by radix */
};

typedef struct job {
    const td_runtime *runtime;
    td_stream rows;
    td_dtype dtype; /* that the rows are read in */
    int64_t length, kept, grain;
    uint64_t flip;
    entry *scratch;
    int64_t scratch_length;
    bool by_thread_index; /* else each piece has scratch of its own, as there are fewer of those */
    int64_t *result;
} job;

static void read_entries(const job *j, int64_t row, int64_t first, int64_t count, entry *entries)
{
    union {
        double reals[BLOCK];
        int64_t integers[BLOCK];
    } buffer;
    const void *values =
        td_stream_read(&j->rows, row * j->length + first, count, j->dtype, &buffer);
    for (int64_t i = 0; i < count; i++) {
        uint64_t key = j->dtype == TD_FLOAT64 ? td_real_key(((const double *)values)[i])
                                              : td_whole_key(((const int64_t *)values)[i]);
        entries[i] = (entry){key ^ j->flip, first + i};
    }
}

/* Keeps the first few in order while the row streams past. */
static const entry *insertion_sort(const job *j, int64_t row, entry *best, td_poll *poll)
{
    entry block[BLOCK];
    int64_t held = 0;
    for (int64_t first = 0; first < j->length; first += BLOCK) {
        int64_t count = TD_MIN(BLOCK, j->length - first);
        if (td_poll_stops(poll, count))
            break;
        read_entries(j, row, first, count, block);
        for (int64_t i = 0; i < count; i++) {
            if (held == j->kept && block[i].key >= best[held - 1].key)
                continue;
            held += held < j->kept;
            int64_t at = held - 1;
            for (; at > 0 && best[at - 1].key > block[i].key; at--)
                best[at] = best[at - 1];
            best[at] = block[i];
        }
    }
    return best;
}

static void sort_by_byte(const entry *from, entry *to, int64_t count, int shift, td_poll *poll)
{
    int64_t starts[256] = {0};
    TD_POLLED_FOR(poll, i, 0, count)
        starts[from[i].key >> shift & 0xff]++;
    for (int64_t byte = 0, total = 0; byte < 256; byte++) {
        int64_t here = starts[byte];
        starts[byte] = total;
        total += here;
    }
    TD_POLLED_FOR(poll, i, 0, count)
        to[starts[from[i].key >> shift & 0xff]++] = from[i];
}

static const entry *radix_sort(const job *j, int64_t row, entry *entries, td_poll *poll)
{
    entry *spare = entries + j->length;
    for (int64_t first = 0; first < j->length && !td_poll_stops(poll, BLOCK); first += BLOCK)
        read_entries(j, row, first, TD_MIN(BLOCK, j->length - first), entries + first);
    uint64_t differing = 0;
    TD_POLLED_FOR(poll, i, 1, j->length)
        differing |= entries[i].key ^ entries[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if ((differing >> shift & 0xff) == 0)
            continue;
        sort_by_byte(entries, spare, j->length, shift, poll);
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* Once the poll stops one loop it stops all, so none reads what an earlier one left unwritten. */
static void order_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const job *j = context;
    entry *scratch = j->scratch + (j->by_thread_index ? (int64_t)thread_index : begin / j->grain) *
                                      j->scratch_length;
    td_poll poll = {j->runtime};
    for (int64_t row = begin; row < end; row++) {
        const entry *sorted = j->kept > MOST_INSERTED ? radix_sort(j, row, scratch, &poll)
                                                      : insertion_sort(j, row, scratch, &poll);
        TD_POLLED_FOR(&poll, i, 0, j->kept)
            j->result[row * j->kept + i] = sorted[i].position;
    }
}

static void cpu_order(td_scope *s, td_application *app)
{
    const td_tensor *input = app->args[0].tensor;
    job j = {.runtime = s->runtime,
             .dtype = td_dtype_is_floating(input->dtype) ? TD_FLOAT64 : TD_INT64,
             .length = input->shape[input->rank - 1],
             .kept = app->args[1].integer,
             .flip = app->args[2].integer ? UINT64_MAX : 0,
             .result = app->results[0]->data};
    td_stream_open(&j.rows, input, input->rank, input->shape);
    j.grain = TD_MAX(td_grain(j.length) / 8, 1);
    int64_t rows = input->count / j.length, pieces = (rows - 1) / j.grain + 1;
    int64_t threads = (int64_t)td_runtime_threads(s->runtime);
    j.by_thread_index = pieces > threads;
    j.scratch_length = j.kept > MOST_INSERTED ? td_product(TD_INTS(2, j.length)) : j.kept;
    j.scratch = td_scratch(s, j.scratch_length, (size_t)TD_MIN(pieces, threads) * sizeof(entry));
    if (!td_failed(s))
        td_parallel_for(s->runtime, rows, j.grain, order_piece, &j);
}

/* The positions of the first k along the last dimension. */
static td_tensor *infer_order(td_scope *s, td_application *app)
{
    const td_tensor *input = app->args[0].tensor;
    td_shape shape = td_shape_with(input, input->rank - 1, app->args[1].integer);
    return td_new(s, TD_INT64, shape.rank, shape.sizes, input->device);
}

/* `k` is none for all. */
static td_tensor *positions(td_scope *s, td_tensor *input, int64_t given_dim, td_arg k,
                            bool descending)
{
    int dim = td_dim(s, given_dim, input->rank);
    int64_t length = input->rank ? input->shape[dim] : 1;
    int64_t kept = k.kind == TD_ARG_NONE ? length : k.integer;
    TD_REQUIRE(s, kept >= 0 && kept <= length,
               "k %" PRId64 " is out of range for dim %d, whose size is %" PRId64, kept, dim,
               length);
    if (input->rank == 0)
        return td_filled(s, td_int(0), TD_INT64, 0, NULL, input->device);
    td_tensor *rows = td_do(s, "transpose", td_detach(s, input), dim, -1);
    return td_do(s, "transpose", td_do(s, "order", rows, kept, td_bool(descending)), dim, -1);
}

static td_tensor *argsort(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    return positions(s, args[0].tensor, args[1].integer, TD_NONE, args[2].integer);
}

static td_tensor *yield_sorted(td_scope *s, td_application *app, int64_t dim, td_tensor *indices)
{
    td_yield(s, app, td_do(s, "gather", app->args[0].tensor, dim, indices));
    td_yield(s, app, indices);
    return NULL;
}

static td_tensor *sort(td_scope *s, td_application *app)
{
    return yield_sorted(s, app, app->args[1].integer, argsort(s, app));
}

static td_tensor *topk(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    int64_t dim = args[2].kind == TD_ARG_NONE ? -1 : args[2].integer;
    return yield_sorted(s, app, dim, positions(s, args[0].tensor, dim, args[1], args[3].integer));
}

static int64_t sorting_work(const td_application *app)
{
    return td_product(TD_INTS(16, td_work_inputs(app)));
}

#define SORT_PARAMETERS "(Tensor input, int dim=-1, bool descending=False, *, bool stable=False)"

static const td_op ops[] = {
    {.name = "sort",
     .schema = SORT_PARAMETERS " -> (Tensor values, Tensor indices)",
     .summary = "Sorts along dim. Equal elements keep their order, and NaN counts as largest.",
     .compose = sort,
     .work = sorting_work,
     .samples = "f[3,4]; f[4,2,2] 0 true; f[70] stable=true; f[]; f[2,0]"},
    {.name = "argsort",
     .schema = SORT_PARAMETERS " -> Tensor",
     .summary = "The indices that sort gives.",
     .compose = argsort,
     .constant = true,
     .work = sorting_work,
     .samples = "f[3,4]; i3[5,2] 0 true"},
    {.name = "topk",
     .schema = "(Tensor input, int k, int? dim=None, bool largest=True, bool sorted=True) -> "
               "(Tensor values, Tensor indices)",
     .summary = "The k largest or smallest along dim, in order. Of equal elements the first wins.",
     .compose = topk,
     .work = sorting_work,
     .samples = "f[3,5] 2; f[4,3] 3 0 false; f[] 1; f[3] 0"},
    {.name = "order",
     .schema = "(Tensor input, int k, bool descending) -> Tensor",
     .infer = infer_order,
     .kernel = {[TD_CPU] = cpu_order, [TD_CUDA] = td_cuda_order}},
};

TD_OP_TABLE(sorting, "Sorting", ops);
