/* Cuts fused attention into pieces for the executor threads. The pieces depend on the shapes alone,
 * so that every number of threads gives the same bits. */
#include "daemon/ops/layers/cpu_attention.h"

#include "daemon/ops/layers/attention_tiles.h"
#include "daemon/ops/layers/layers.h"

enum {
    WIDEST_HEAD = 4096, /* it bounds a thread's scratch memory, and the time that a block takes */
    FEW_ROWS = 10,
    FORWARD_PIECES = 32,  /* with fewer tiles than this, their keys are cut into parts, */
    PART_BLOCKS = 8,      /* of at least so many blocks */
    BACKWARD_PIECES = 12, /* the same for groups, whose parts each need gradients of their own, */
    PART_TILES = 8,       /* and have at least so many tiles */
};

bool td_cpu_attention_suits(const td_tensor *query, const td_tensor *value)
{
    return td_on_host(query) && query->dtype == TD_FLOAT32 && query->count > 0 &&
           value->count > 0 && td_size_from_end(query, -1) <= WIDEST_HEAD &&
           td_size_from_end(value, -1) <= WIDEST_HEAD;
}

static td_attention_job job_for(const td_scope *s, const td_attention *call)
{
    const td_tensor *query = call->query;
    bool grouped = td_size_from_end(call->key, -3) == 1 && td_size_from_end(call->value, -3) == 1;
    td_attention_job job = {.call = *call,
                            .runtime = s->runtime,
                            .heads = grouped ? td_size_from_end(query, -3) : 1,
                            .queries = td_size_from_end(query, -2),
                            .keys = td_size_from_end(call->key, -2),
                            .width = td_size_from_end(query, -1),
                            .value_width = td_size_from_end(call->value, -1)};
    job.groups = td_span(query, 0, query->rank - 2) / job.heads;
    job.rows = job.heads * job.queries;
    job.tiles = td_divide_up(job.rows, TD_ATTENTION_TILE);
    return job;
}

/* The query's shape with other sizes in its last two dimensions. */
static td_shape batch_of(const td_attention_job *job, int64_t rows, int64_t columns)
{
    const td_tensor *query = job->call.query;
    td_shape shape = {query->rank};
    for (int dim = 0; dim < query->rank; dim++)
        shape.sizes[dim] = query->shape[dim];
    shape.sizes[shape.rank - 2] = rows;
    shape.sizes[shape.rank - 1] = columns;
    return shape;
}

static td_tensor *new_rows(td_scope *s, const td_attention_job *job, int64_t width)
{
    td_shape shape = batch_of(job, job->queries, width);
    return td_new(s, TD_FLOAT32, shape.rank, shape.sizes, TD_HOST);
}

static const td_attention_loops *loops_for(const td_attention_job *job)
{
    return TD_SIMD_FOR(job->call.isa, td_attention_loops);
}

/* Runs a loop whose items each have about so many scores. */
static void run(td_scope *s, td_attention_job *job, td_piece *loop, int64_t count, int64_t scores)
{
    int64_t per_score = 2 + (job->width + job->value_width) / TD_ATTENTION_PADDING;
    int64_t grain = td_grain(td_times(scores, per_score));
    int64_t threads = count <= grain ? 1 : (int64_t)td_runtime_threads(s->runtime);
    job->scratch_count = loops_for(job)->scratch_count(job);
    job->scratch = td_scratch(s, threads, (size_t)job->scratch_count * sizeof(float));
    if (job->call.mask && job->tiles > 1) {
        int64_t blocks[] = {job->groups, td_divide_up(job->keys, TD_ATTENTION_BLOCK)};
        job->examined = td_filled(s, td_int(0), TD_UINT8, 2, blocks, TD_HOST)->data;
    }
    if (td_failed(s))
        return;
    if (count <= grain)
        loop(job, 0, count, 0);
    else
        td_parallel_for(s->runtime, count, grain, loop, job);
    td_stopped(s);
}

static void forward(td_scope *s, td_attention_job job, td_tensor **results)
{
    results[0] = new_rows(s, &job, job.value_width);
    results[1] = new_rows(s, &job, 2);
    job.out = results[0]->data;
    job.statistics = results[1]->data;

    int64_t keys = job.call.causal ? TD_MIN(job.keys, job.queries) : job.keys;
    int64_t blocks = td_divide_up(keys, TD_ATTENTION_BLOCK), tiles = job.groups * job.tiles;
    int64_t parts = TD_MIN(td_divide_up(FORWARD_PIECES, tiles), td_divide_up(blocks, PART_BLOCKS));
    job.part_keys = td_times(td_divide_up(blocks, parts), TD_ATTENTION_BLOCK);
    job.parts = td_divide_up(keys, job.part_keys);
    int64_t queries = job.groups * job.rows, partial_count = job.parts * (2 + job.value_width);
    if (job.parts > 1)
        job.partial = td_scratch(s, queries, (size_t)partial_count * sizeof(float));

    run(s, &job, loops_for(&job)->forward, tiles * job.parts,
        td_times(TD_MIN(job.rows, TD_ATTENTION_TILE), TD_MIN(keys, job.part_keys)));
    if (job.parts > 1 && !td_failed(s))
        td_parallel_for(s->runtime, queries, td_grain(partial_count), loops_for(&job)->merge, &job);
    td_stopped(s);
}

void td_cpu_attention(td_scope *s, const td_attention *call, td_tensor *results[2])
{
    td_attention_job job = job_for(s, call);
    job.few_rows = job.rows <= FEW_ROWS;
    forward(s, job, results);
}

static td_tensor *new_sums(td_scope *s, const td_attention_job *job, int64_t width)
{
    int64_t shape[] = {job->parts, job->groups, job->keys, td_attention_padded(width)};
    return td_filled(s, td_int(0), TD_FLOAT32, 4, shape, TD_HOST);
}

/* Adds up the parts' gradients of a key or a value. */
static td_tensor *total_of(td_scope *s, const td_attention_job *job, td_tensor *sums, int64_t width)
{
    td_shape shape = batch_of(job, job->keys, width);
    if (job->heads > 1)
        shape.sizes[shape.rank - 3] = 1;
    sums = td_do(s, "narrow", sums, -1, 0, width);
    sums = job->parts > 1 ? td_sum(s, sums, 0, false) : td_contiguous(s, sums);
    return td_reshaped(s, sums, td_ints((size_t)shape.rank, shape.sizes));
}

void td_cpu_attention_backward(td_scope *s, const td_attention *call, td_tensor *const results[2],
                               const td_tensor *gradient, const bool wanted[3], td_tensor *by[3])
{
    td_attention_job job = job_for(s, call);
    td_tensor *own[] = {results[0], results[1]};
    /* The loop for few rows rounds scores differently, and the statistics must match them. */
    if (job.rows <= FEW_ROWS)
        forward(s, job, own);
    job.out = own[0]->data;
    job.statistics = own[1]->data;
    job.gradient = gradient;
    job.parts =
        TD_MIN(td_divide_up(BACKWARD_PIECES, job.groups), td_divide_up(job.tiles, PART_TILES));

    const int64_t widths[] = {job.width, job.width, job.value_width};
    float **data[] = {&job.by_query, &job.by_key, &job.by_value};
    for (int i = 0; i < 3; i++) {
        if (!wanted[i])
            continue;
        by[i] = i == 0 ? new_rows(s, &job, widths[i]) : new_sums(s, &job, widths[i]);
        *data[i] = by[i]->data;
    }
    run(s, &job, loops_for(&job)->backward, job.parts * job.groups,
        td_times(job.rows / job.parts, job.keys));
    for (int i = 1; i < 3; i++)
        if (wanted[i])
            by[i] = total_of(s, &job, by[i], widths[i]);
}
