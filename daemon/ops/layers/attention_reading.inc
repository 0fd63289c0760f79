/* How the loops of attention_tiles.c find and read their tensors. */

/* One thread's buffers, and the tile that it works on. A name that ends in `_t` is transposed: it
 * has a column for each of the tile's rows. */
typedef struct tile {
    const td_attention_job *job;
    int64_t width, value_width; /* padded */
    float *keys, *values;       /* a block, unless it can be read where it lies */
    float *rows;                /* queries, results or gradients on their way in or out */
    float *queries, *queries_t; /* scaled */
    float *bias, *scores, *sums_t;
    float *gradient, *gradient_t, *by_scores;

    int64_t group, count, key_offset, value_offset;
    int64_t end;    /* no row sees a key from here on */
    bool may_skip;  /* nothing in the rows would make NaN of a weight of 0 */
    int64_t position[TILE], head[TILE], mask_offset[TILE];
    _Alignas(64) float highest[TILE], sum[TILE];
} tile;

/* Divides up a thread's scratch memory, and gives the number of its elements. */
static int64_t lay_out(tile *t, const td_attention_job *job, float *scratch)
{
    t->job = job;
    t->width = td_attention_padded(job->width);
    t->value_width = td_attention_padded(job->value_width);
    const int64_t rows = td_attention_padded(TD_MIN(job->rows, TILE));
    const int64_t wider = TD_MAX(t->width, t->value_width);
    const int64_t across = job->few_rows ? 0 : TILE, backward = job->gradient ? TILE : 0;
    const struct {
        float **buffer;
        int64_t count;
    } buffers[] = {
        {&t->keys, BLOCK_KEYS * t->width},
        {&t->values, BLOCK_KEYS * t->value_width},
        {&t->rows, rows * wider},
        {&t->queries, rows * t->width},
        {&t->queries_t, across * t->width},
        {&t->bias, job->call.mask ? rows * BLOCK_KEYS : 0},
        {&t->scores, TD_MAX(across, rows) * BLOCK_KEYS},
        {&t->sums_t, across * wider},
        {&t->gradient, backward * t->value_width},
        {&t->gradient_t, backward * t->value_width},
        {&t->by_scores, backward * BLOCK_KEYS},
    };
    int64_t used = 0;
    for (size_t i = 0; i < TD_COUNT(buffers); used += buffers[i++].count)
        *buffers[i].buffer = scratch ? scratch + used : NULL;
    return used;
}

static int64_t scratch_count(const td_attention_job *job)
{
    tile t;
    return lay_out(&t, job, NULL);
}

/* The stride of a dimension counted from the end; 0 where the tensor is broadcast. */
static int64_t step_of(const td_tensor *x, int dim)
{
    return td_size_from_end(x, dim) == 1 ? 0 : x->strides[x->rank + dim];
}

/* Where the first head of the tile's group starts in a tensor. */
static int64_t group_offset(const tile *t, const td_tensor *x)
{
    int64_t offset = 0, item = t->group * t->job->heads;
    for (int dim = -3; dim >= -x->rank; dim--) {
        int64_t size = td_size_from_end(t->job->call.query, dim);
        offset += item % size * step_of(x, dim);
        item /= size;
    }
    return offset;
}

static void list_offsets(const tile *t, const td_tensor *x, int64_t *offsets)
{
    const int64_t start = group_offset(t, x), by_head = step_of(x, -3), by_row = step_of(x, -2);
    for (int64_t row = 0; row < t->count; row++)
        offsets[row] = start + t->head[row] * by_head + t->position[row] * by_row;
}

/* The number of a row among all queries, in the order of the results. */
static int64_t query_number(const tile *t, int64_t row)
{
    return (t->group * t->job->heads + t->head[row]) * t->job->queries + t->position[row];
}

/* Converts elements to float32, and fills the last vector with zeros. */
INLINED void read_elements(float *to, const td_tensor *x, int64_t offset, int64_t count)
{
    const int64_t step = x->strides[x->rank - 1];
    if (step == 1 && x->dtype == TD_FLOAT32) {
        const float *from = (const float *)x->data + offset;
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES)
            STORE(to + i, LOAD(from + i));
        if (i < count)
            STORE(to + i, LOAD_SOME(from + i, count - i, 0));
        return;
    }
    if (count % LANES)
        STORE(to + count / LANES * LANES, K(0));
    const void *from = td_offset(x->data, x->dtype, offset);
    if (step == 1)
        TD_SIMD(td_conversions).direct[x->dtype][TD_FLOAT32](count, to, from);
    else
        td_convert(count, to, TD_FLOAT32, 1, from, x->dtype, step);
}

/* Fills the rows from `count` up to a whole square with zeros. */
static void pad_rows(float *rows, int64_t count, int64_t width)
{
    memset(rows + count * width, 0, (size_t)(-count & (LANES - 1)) * (size_t)width * sizeof(float));
}

/* Reads the tile's rows of a tensor that is shaped like the query or the result. */
static void read_rows(const tile *t, float *to, const td_tensor *x)
{
    const int64_t count = td_size_from_end(x, -1), width = td_attention_padded(count);
    int64_t offsets[TILE];
    list_offsets(t, x, offsets);
    for (int64_t row = 0; row < t->count; row++)
        read_elements(to + row * width, x, offsets[row], count);
    pad_rows(to, t->count, width);
}

static void begin_tile(tile *t, int64_t group, int64_t number)
{
    const td_attention_job *job = t->job;
    t->group = group;
    t->count = TD_MIN(TILE, job->rows - number * TILE);
    int64_t position = number * TILE / job->heads, head = number * TILE % job->heads;
    for (int64_t row = 0; row < TILE; row++) {
        t->position[row] = position;
        t->head[row] = head;
        t->highest[row] = -INFINITY;
        t->sum[row] = 0;
        head = head + 1 == job->heads ? 0 : head + 1;
        position += head == 0;
    }
    t->end = job->call.causal ? TD_MIN(job->keys, t->position[t->count - 1] + 1) : job->keys;
    t->key_offset = group_offset(t, job->call.key);
    t->value_offset = group_offset(t, job->call.value);

    read_rows(t, t->queries, job->call.query);
    const T scale = K(job->call.scale);
    for (float *row = t->queries; row < t->queries + t->count * t->width; row += t->width)
        for (int64_t i = 0; i < job->width; i += LANES)
            STORE_SOME(row + i, job->width - i, LOAD(row + i) * scale);
    if (!job->few_rows)
        transpose_rows(t->queries_t, TILE, t->queries, t->width, t->count, job->width);
    if (job->call.mask) {
        list_offsets(t, job->call.mask, t->mask_offset);
        t->may_skip = is_moderate(floats(t->queries, t->width), t->count, job->width);
    }
}

/* Some neighbouring keys, and their values. */
typedef struct block {
    int64_t first, count;
    matrix keys, values;
    upcoming next_keys, next_values;
    bool biased; /* the mask changes some of its scores */
} block;

static matrix read_block(const tile *t, const block *b, const td_tensor *x, int64_t offset,
                         float *buffer)
{
    const int64_t count = td_size_from_end(x, -1), width = td_attention_padded(count);
    const int64_t step = step_of(x, -2);
    offset += b->first * step;
    if (x->strides[x->rank - 1] != 1 || count != width) {
        for (int64_t row = 0; row < b->count; row++)
            read_elements(buffer + row * width, x, offset + row * step, count);
        return floats(buffer, width);
    }
    const matrix m = {td_offset(x->data, x->dtype, offset), step, x->dtype};
    /* Many rows read a block many times, so they widen it first. */
    if (t->job->few_rows || x->dtype == TD_FLOAT32)
        return m;
    for (int64_t row = 0, rows = b->count; row < rows; row++)
        for (int64_t i = 0; i < width; i += LANES)
            STORE(buffer + row * width + i, load_from(m, row, i));
    return floats(buffer, width);
}

static upcoming after(const block *b, const td_tensor *x, int64_t offset)
{
    const matrix m = {x->data, step_of(x, -2), x->dtype};
    const char *next = address_in(m, b->first + b->count, offset);
    return (upcoming){next, address_in(m, 1, 0) - address_in(m, 0, 0),
                      address_in(m, 0, td_size_from_end(x, -1)) - address_in(m, 0, 0)};
}

static void read_keys_and_values(const tile *t, block *b)
{
    b->keys = read_block(t, b, t->job->call.key, t->key_offset, t->keys);
    b->values = read_block(t, b, t->job->call.value, t->value_offset, t->values);
    b->next_keys = after(b, t->job->call.key, t->key_offset);
    b->next_values = after(b, t->job->call.value, t->value_offset);
}

/* Fills a row of `bias` with what the mask adds to that row's scores. */
static const float *read_bias(const tile *t, const block *b, int64_t row)
{
    const td_tensor *mask = t->job->call.mask;
    float *bias = t->bias + row * BLOCK_KEYS;
    read_elements(bias, mask, t->mask_offset[row] + b->first * step_of(mask, -1), b->count);
    for (int64_t i = 0; mask->dtype == TD_BOOL && i < b->count; i += LANES)
        STORE(bias + i, SELECT(LOAD(bias + i) == K(0), K(-INFINITY), K(0)));
    return bias;
}

static bool repeats_mask(const tile *t, int64_t row)
{
    return row > 0 && t->mask_offset[row] == t->mask_offset[row - 1];
}

/* These two set `biased`, and return whether the mask hides the block from every row. */
static bool flags_hide(const tile *t, block *b)
{
    typedef uint8_t bytes __attribute__((vector_size(16)));
    bytes hidden = {0}, shown = {0};
    for (int64_t row = 0; row < t->count; row++) {
        if (repeats_mask(t, row))
            continue;
        const uint8_t *flags = (uint8_t *)t->job->call.mask->data + t->mask_offset[row] + b->first;
        int64_t i = 0;
        for (bytes some; i + (int64_t)sizeof some <= b->count; i += sizeof some) {
            memcpy(&some, flags + i, sizeof some);
            hidden |= (bytes)(some == 0);
            shown |= some;
        }
        for (; i < b->count; i++) {
            hidden |= (bytes){!flags[i]};
            shown |= (bytes){flags[i]};
        }
    }
    b->biased = memcmp(&hidden, &(bytes){0}, sizeof hidden) != 0;
    return memcmp(&shown, &(bytes){0}, sizeof shown) == 0;
}

static bool bias_hides(const tile *t, block *b)
{
    /* Models also hide keys with the lowest finite number, which works beside a higher score. */
    T lowest = K(-1e38);
    for (int64_t row = 0; row < t->count; row++)
        lowest = t->highest[row] > -1e30F ? lowest : K(-INFINITY);
    MASK changes = {0}, hides = ~changes;
    for (int64_t row = 0; row < t->count; row++) {
        const float *bias = (float *)t->job->call.mask->data + t->mask_offset[row] + b->first;
        for (int64_t i = 0; !repeats_mask(t, row) && i < b->count; i += LANES) {
            changes |= LOAD_SOME(bias + i, b->count - i, 0) != K(0);
            hides &= LOAD_SOME(bias + i, b->count - i, -INFINITY) <= lowest;
        }
    }
    b->biased = any_lane(changes);
    return !any_lane(~hides);
}

/* As in PyTorch, NaN or infinity in a key or a value spoils the result even if a mask hides it. So
 * a block that has one is not skipped. Threads that examine a block at once find the same. */
static bool is_harmless(const tile *t, block *b)
{
    enum {
        UNKNOWN,
        HARMLESS,
        HARMFUL
    };
    const td_attention_job *job = t->job;
    atomic_uchar own = UNKNOWN, *known = &own;
    const int64_t blocks = td_divide_up(job->keys, BLOCK_KEYS);
    if (job->examined)
        known = job->examined + t->group * blocks + b->first / BLOCK_KEYS;
    unsigned char state = atomic_load_explicit(known, memory_order_relaxed);
    if (state == UNKNOWN) {
        read_keys_and_values(t, b);
        bool moderate = is_moderate(b->keys, b->count, job->width) &&
                        is_moderate(b->values, b->count, job->value_width);
        state = moderate ? HARMLESS : HARMFUL;
        atomic_store_explicit(known, state, memory_order_relaxed);
    }
    return state == HARMLESS;
}

/* Moves on to the next block before `end` that is not hidden. Start with `{first}`. Returns false
 * if there is none, or the job is cancelled. */
static bool next_block(const tile *t, block *b, int64_t end, td_poll *poll)
{
    const td_tensor *mask = t->job->call.mask;
    for (;;) {
        b->first += b->count;
        b->count = TD_MIN(BLOCK_KEYS, end - b->first);
        if (b->count <= 0 || td_poll_stops(poll, t->count * (t->width + t->value_width)))
            return false;
        b->biased = mask != NULL;
        bool hidden = mask && step_of(mask, -1) == 1 &&
                      (mask->dtype == TD_BOOL ? flags_hide(t, b) : bias_hides(t, b));
        if (!hidden || !t->may_skip || !is_harmless(t, b))
            break;
    }
    read_keys_and_values(t, b);
    return true;
}
