/* The loops of planes.h, for one element type. */

/* Integers are added as unsigned, so that they wrap. */
#if TD_IS_REAL
#define SUMMAND S
#define TOTAL double
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define UNORDERED(value) isnan(value)
#define QUOTIENT(total, divisor) ((S)((total) / (double)(divisor)))
#else
#define SUMMAND uint64_t
#define TOTAL uint64_t
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#define UNORDERED(value) false
#define QUOTIENT(total, divisor) ((divisor) == -1 ? (S)(0 - (total)) : (S)(total) / (divisor))
#endif

static void F(fill)(void *plane, int64_t count, const void *value, td_poll *poll)
{
    S one;
    memcpy(&one, value, sizeof one);
    T values = K(one);
    for (int64_t at = 0, stop; at < (stop = td_poll_until(poll, at, count));)
        for (; at < stop; at += LANES)
            STORE_SOME((S *)plane + at, count - at, values);
}

static inline void F(clear)(S *to, int64_t count)
{
    if (count > 0)
        memset(to, 0, (size_t)count * sizeof(S));
}

/* `runs` is where the first run starts. A gap is a value or two, so the long loop goes inside. */
static inline void F(clear_gaps)(const tap *t, S *runs)
{
    for (int64_t column = t->length; column < t->row_step; column++)
        for (int64_t run = 0; run + 1 < t->runs; run++)
            runs[run * t->row_step + column] = 0;
}

static inline void F(unfold_tap)(const tap *t, const S *plane, S *row, int64_t length)
{
    const S *from = plane + t->in_plane;
    S *to = row + t->in_row;
    F(clear)(row, t->in_row);
    F(clear)(to + tap_extent(t), length - t->in_row - tap_extent(t));
    if (t->aligned)
        memcpy(to, from, (size_t)tap_extent(t) * sizeof(S));
    for (int64_t run = 0; !t->aligned && run < t->runs; run++) {
        if (t->stride == 1)
            memcpy(to + run * t->row_step, from + run * t->plane_step, (size_t)t->length * sizeof(S));
        else
            for (int64_t i = 0; i < t->length; i++)
                to[run * t->row_step + i] = from[run * t->plane_step + i * t->stride];
    }
    F(clear_gaps)(t, to);
}

static void F(unfold)(const td_patch *patch, const void *image, void *matrix, td_poll *poll)
{
    const int64_t taps = td_window_taps(patch->window), area = td_image_area(patch->window);
    const int64_t length = patch->count[0] * patch->count[1];
    TD_POLLED_FOR(poll, number, 0, taps) {
        const tap t = tap_of(patch, number);
        for (int64_t channel = 0; channel < patch->channels; channel++)
            F(unfold_tap)(&t, (const S *)image + channel * area, (S *)matrix + (channel * taps + number) * length, length);
    }
}

static inline void F(add_run)(S *to, int64_t stride, const S *from, int64_t count)
{
    int64_t i = 0;
#if TD_IS_REAL
    for (; stride == 1 && i + LANES <= count; i += LANES)
        STORE(to + i, LOAD(to + i) + LOAD(from + i));
#endif
    for (; i < count; i++)
        to[i * stride] = (S)((SUMMAND)to[i * stride] + (SUMMAND)from[i]);
}

static void F(fold)(const td_patch *patch, void *matrix, void *image, td_poll *poll)
{
    const int64_t taps = td_window_taps(patch->window), area = td_image_area(patch->window);
    const int64_t length = patch->count[0] * patch->count[1];
    TD_POLLED_FOR(poll, number, 0, taps) {
        const tap t = tap_of(patch, number);
        for (int64_t channel = 0; channel < patch->channels; channel++) {
            S *from = (S *)matrix + (channel * taps + number) * length + t.in_row;
            S *to = (S *)image + channel * area + t.in_plane;
            if (t.aligned) {
                F(clear_gaps)(&t, from);
                F(add_run)(to, 1, from, tap_extent(&t));
            }
            for (int64_t run = 0; !t.aligned && run < t.runs; run++)
                F(add_run)(to + run * t.plane_step, t.stride, from + run * t.row_step, t.length);
        }
    }
}

/* Defines a td_piece over planes, from a function for one line of windows. That gets a poll only
 * if the line is long, so the usual loops have none. */
#define INLINED static inline __attribute__((always_inline))
#define DEFINE_POOLING(name, clears)                                                      \
    static void F(name)(void *context, int64_t begin, int64_t end, size_t thread_index)           \
    {                                                                                     \
        const td_pool_planes job = *(td_pool_planes *)context;                            \
        const int64_t work = line_work(job.window.axes), area = td_image_area(&job.window); \
        td_poll poll = {job.runtime};                                                     \
        if (clears)                                                                       \
            F(fill)((S *)job.out + begin * area, (end - begin) * area, &(S){0}, &poll);   \
        for (int64_t number = begin; number < end; number++) {                            \
            for (int64_t line = 0; line < job.window.axes[0].count; line++) {             \
                if (td_poll_stops(&poll, work))                                           \
                    return;                                                               \
                int64_t at = (number * job.window.axes[0].count + line) * job.window.axes[1].count; \
                if (work < LONG_LINE)                                                     \
                    F(name##_line)(&job, number * area, line, at, NULL);                  \
                else                                                                      \
                    F(name##_line)(&job, number * area, line, at, &poll);                 \
            }                                                                             \
        }                                                                                 \
    }

/* As in PyTorch, the first of equal values wins, and the last NaN. */
INLINED S F(window_max)(const S *plane, const td_axis *axes, td_points down, td_points across, int64_t *index, td_poll *poll)
{
    const int64_t rows = down.end - down.begin, columns = across.end - across.begin;
    const int64_t first = rows && columns ? down.position * axes[1].size + across.position : -1;
    int64_t best_at = first;
    S best = LOWEST;
    TD_POLLED_FOR(poll, y, 0, rows) {
        int64_t at = first + y * axes[0].dilation * axes[1].size;
        TD_POLLED_FOR(poll, x, 0, columns) {
            /* A mask, because a branch here would go either way at random. */
            best_at ^= (best_at ^ at) & -(int64_t)(plane[at] > best);
            best = plane[at] > best ? plane[at] : best;
            if (UNORDERED(plane[at])) {
                best_at = at;
                best = HIGHEST;
            }
            at += axes[1].dilation;
        }
    }
    *index = best_at;
    return first < 0 ? LOWEST : plane[best_at];
}

#if TD_IS_REAL
/* Every second element, from `count` elements on -inf. */
INLINED T F(load_even)(const S *from, int64_t count)
{
    T low = LOAD_SOME(from, count, LOWEST), high = LOAD_SOME(from + LANES, count - LANES, LOWEST);
#ifdef __clang__
    for (int i = 0; i < LANES; i++)
        low[i] = 2 * i < LANES ? low[2 * i] : high[2 * i - LANES];
    return low;
#else
    static const S even[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return __builtin_shuffle(low, high, __builtin_convertvector(LOAD(even), MASK));
#endif
}

/* The same for the windows of a line from `window` on, a vector at a time. They start within the
 * plane, at a stride of 1 or 2. */
static void F(windows_max)(const S *plane, const td_axis *axes, td_points down, int64_t window, S *out, int64_t *indices)
{
    const td_axis across = axes[1];
    for (; window < across.count; window += LANES) {
        const int64_t start = window * across.stride - across.padding, first = down.position * across.size + start;
        const int64_t reach = TD_MIN(td_axis_reach(&across), across.size - start);
        T best = K(LOWEST);
        MASK best_at = {0};
        for (int64_t y = 0; y < down.end - down.begin; y++) {
            for (int64_t x = 0; x < reach; x += across.dilation) {
                const int64_t at = y * axes[0].dilation * across.size + x, left = across.size - start - x;
                T values = across.stride == 1 ? LOAD_SOME(plane + first + at, left, LOWEST) : F(load_even)(plane + first + at, left);
                MASK wins = (MASK)(values > best) | IS_NAN(values);
                best = SELECT(wins, values, best);
                best_at = (best_at & ~wins) | (wins & (int32_t)at);
            }
        }
        STORE_SOME(out + window, across.count - window, best);
        for (int64_t lane = 0; lane < TD_MIN(LANES, across.count - window); lane++)
            indices[window + lane] = first + lane * across.stride + best_at[lane];
    }
}
#endif

/* In these, the plane starts at `image`, and the line's windows at `at`. */
INLINED void F(max_line)(const td_pool_planes *job, int64_t image, int64_t line, int64_t at, td_poll *poll)
{
    const td_axis *axes = job->window.axes;
    const S *plane = (const S *)job->input + image;
    const td_points down = td_taps_within(&axes[0], line);
    int64_t singly = axes[1].count;
#if TD_IS_REAL
    if (!poll && axes[1].stride <= 2 && down.end > down.begin && td_image_area(&job->window) < INT32_MAX / 8) {
        singly = TD_MIN(singly, (axes[1].padding + axes[1].stride - 1) / axes[1].stride);
        F(windows_max)(plane, axes, down, singly, (S *)job->out + at, job->indices + at);
    }
#endif
    TD_POLLED_FOR(poll, window, 0, singly)
        ((S *)job->out)[at + window] = F(window_max)(plane, axes, down, td_taps_within(&axes[1], window), &job->indices[at + window], poll);
}
DEFINE_POOLING(max, false)

INLINED void F(mean_line)(const td_pool_planes *job, int64_t image, int64_t line, int64_t at, td_poll *poll)
{
    const td_axis *axes = job->window.axes;
    const S *plane = (const S *)job->input + image;
    const td_stretch down = td_stretch_of(&axes[0], line, job->count_padding);
    TD_POLLED_FOR(poll, window, 0, axes[1].count) {
        const td_stretch across = td_stretch_of(&axes[1], window, job->count_padding);
        TOTAL total = 0;
        TD_POLLED_FOR(poll, y, down.begin, down.end)
            TD_POLLED_FOR(poll, x, across.begin, across.end)
                total += (TOTAL)plane[y * axes[1].size + x];
        int64_t divisor = job->divisor ? job->divisor : down.weight * across.weight;
        ((S *)job->out)[at + window] = QUOTIENT(total, divisor);
    }
}
DEFINE_POOLING(mean, false)

#if TD_IS_REAL

static void F(max_backward)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_pool_planes job = *(td_pool_planes *)context;
    const int64_t area = td_image_area(&job.window), count = td_window_count(&job.window);
    td_poll poll = {job.runtime};
    F(fill)((S *)job.out + begin * area, (end - begin) * area, &(S){0}, &poll);
    for (int64_t number = begin; number < end; number++) {
        S *plane = (S *)job.out + number * area;
        TD_POLLED_FOR(&poll, at, number * count, (number + 1) * count)
            if (job.indices[at] >= 0)
                plane[job.indices[at]] += ((const S *)job.input)[at];
    }
}

INLINED void F(mean_backward_line)(const td_pool_planes *job, int64_t image, int64_t line, int64_t at, td_poll *poll)
{
    const td_axis *axes = job->window.axes;
    S *plane = (S *)job->out + image;
    const td_stretch down = td_stretch_of(&axes[0], line, job->count_padding);
    TD_POLLED_FOR(poll, window, 0, axes[1].count) {
        const td_stretch across = td_stretch_of(&axes[1], window, job->count_padding);
        int64_t divisor = job->divisor ? job->divisor : down.weight * across.weight;
        S share = ((const S *)job->input)[at + window] / (S)divisor;
        TD_POLLED_FOR(poll, y, down.begin, down.end)
            TD_POLLED_FOR(poll, x, across.begin, across.end)
                plane[y * axes[1].size + x] += share;
    }
}
DEFINE_POOLING(mean_backward, true)

#endif

#undef INLINED
#undef DEFINE_POOLING
#undef SUMMAND
#undef TOTAL
#undef LOWEST
#undef HIGHEST
#undef UNORDERED
#undef QUOTIENT
