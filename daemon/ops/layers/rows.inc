/* The loops of rows.h, for one element type. */

/* NaN is passed over here: it reaches the results through the sum of exponentials. */
static S F(largest)(const td_runtime *runtime, const S *x, int64_t length)
{
    T best = K(-INFINITY), others = best;
    FOR_VECTORS(length, T values = LOAD_SOME(x + at, some, -INFINITY);
                T next = SELECT(values > others, values, others); others = best; best = next);
    best = SELECT(others > best, others, best);
    S largest = best[0];
    for (int64_t lane = 1; lane < LANES; lane++)
        largest = best[lane] > largest ? best[lane] : largest;
    return largest;
}

static inline __attribute__((always_inline)) T F(exp_into)(S *out, int64_t some, T x)
{
    T power = EXP(x);
    if (out)
        STORE_SOME(out, some, power);
    return power;
}

/* The sum of exp(x - shift), whose terms also go to `out` unless that is NULL. */
static double F(sum_exp)(const td_runtime *runtime, const S *x, int64_t length, S shift, S *out)
{
    return SUM_VECTORS(length, (FETCH_NEXT(x, length),
                                F(exp_into)(out ? out + at : NULL, some, AT(x) - shift)));
}

/* factor * softmax(x) */
static void F(scaled_softmax)(const td_runtime *runtime, const S *x, int64_t length, S factor, bool masked, S *out)
{
    S shift = F(largest)(runtime, x, length);
    bool hidden = masked && shift == -INFINITY;
    double sum = F(sum_exp)(runtime, x, length, hidden ? 0 : shift, out);
    S scale = hidden && sum == 0 ? 0 : (S)(factor / sum);
    FOR_VECTORS(length, PUT(out, AT(out) * scale));
}

static void F(softmax)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_softmax_rows job = *(td_softmax_rows *)context;
    const td_runtime *runtime = job.runtime;
    for (int64_t row = begin; row < end; row++) {
        const S *x = (const S *)job.input + row * job.length;
        S *out = (S *)job.out + row * job.length;
        if (job.form == TD_SOFTMAX_LOG) {
            S shift = F(largest)(runtime, x, job.length);
            S log_sum = (S)log(F(sum_exp)(runtime, x, job.length, shift, NULL));
            FOR_VECTORS(job.length, PUT(out, AT(x) - shift - log_sum));
        } else {
            F(scaled_softmax)(runtime, x, job.length, 1, job.form == TD_SOFTMAX_MASKED, out);
        }
    }
}

static void F(softmax_backward)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_softmax_rows job = *(td_softmax_rows *)context;
    const td_runtime *runtime = job.runtime;
    for (int64_t row = begin; row < end; row++) {
        const S *y = (const S *)job.input + row * job.length;
        const S *g = (const S *)job.gradient + row * job.length;
        S *out = (S *)job.out + row * job.length;
        if (job.form == TD_SOFTMAX_LOG) {
            S sum = (S)SUM_VECTORS(job.length, AT(g));
            FOR_VECTORS(job.length, PUT(out, AT(g) - EXP(AT(y)) * sum));
        } else {
            S sum = (S)SUM_VECTORS(job.length, AT(g) * AT(y));
            FOR_VECTORS(job.length, PUT(out, (AT(g) - sum) * AT(y)));
        }
    }
}

/* Gives the reciprocal of the row's deviation. It takes two passes, so that a large mean does not
 * swamp a small variance. */
static S F(moments)(const td_norm_rows *job, const S *x, S *mean)
{
    const td_runtime *runtime = job->runtime;
    const int64_t length = job->length;
    const S center = job->centered ? (S)(SUM_VECTORS(length, AT(x)) / (double)length) : 0;
    double squares = SUM_VECTORS(length, (AT(x) - center) * (AT(x) - center));
    *mean = center;
    return (S)(1 / sqrt(squares / (double)length + job->eps));
}

#define WEIGHTED(vector) (weight ? (vector)*AT(weight) : (vector))
#define NORMALIZED ((AT(x) - mean) * scale)

static void F(norm)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_norm_rows job = *(td_norm_rows *)context;
    const td_runtime *runtime = job.runtime;
    const S *weight = job.weight, *bias = job.bias;
    for (int64_t row = begin; row < end; row++) {
        const S *x = (const S *)job.input + row * job.length;
        S *out = (S *)job.out + row * job.length;
        S mean = 0, scale = F(moments)(&job, x, &mean);
        FOR_VECTORS(job.length, FETCH_NEXT(x, job.length),
                    PUT(out, WEIGHTED(NORMALIZED) + (bias ? AT(bias) : K(0))));
    }
}

/* The row of sums for the band that `row` is in, which starts at zero. */
static S *F(band_sums)(const td_runtime *runtime, void *sums, int64_t row, int64_t length)
{
    S *band = (S *)sums + row / TD_NORM_BAND * length;
    if (row % TD_NORM_BAND == 0)
        FOR_VECTORS(length, PUT(band, K(0)));
    return band;
}

static void F(norm_backward)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_norm_rows job = *(td_norm_rows *)context;
    const td_runtime *runtime = job.runtime;
    const int64_t length = job.length;
    const S *weight = job.weight;
    for (int64_t row = begin; row < end; row++) {
        const S *x = (const S *)job.input + row * length;
        const S *g = (const S *)job.gradient + row * length;
        S *out = (S *)job.out + row * length;
        S mean = 0, scale = F(moments)(&job, x, &mean);
        S level = job.centered ? (S)(SUM_VECTORS(length, WEIGHTED(AT(g))) / (double)length) : 0;
        S slope = (S)(SUM_VECTORS(length, WEIGHTED(AT(g)) * NORMALIZED) / (double)length);
        FOR_VECTORS(length, PUT(out, (WEIGHTED(AT(g)) - level - NORMALIZED * slope) * scale));
        if (job.weight_sums) {
            S *by_weight = F(band_sums)(runtime, job.weight_sums, row, length);
            S *by_bias = F(band_sums)(runtime, job.bias_sums, row, length);
            FOR_VECTORS(length, PUT(by_weight, AT(by_weight) + AT(g) * NORMALIZED),
                        PUT(by_bias, AT(by_bias) + AT(g)));
        }
    }
}

#undef WEIGHTED
#undef NORMALIZED

/* A loop over the places where the rows of a channel start. */
#define EACH_ROW(start)                                                                             \
    for (int64_t start = channel * length; start < job.batch * job.channels * length && !td_poll_stops(&poll, length); \
         start += job.channels * length)

static void F(channel_moments)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_norm_channels job = *(td_norm_channels *)context;
    const td_runtime *runtime = job.runtime;
    const int64_t length = job.length;
    const S *x = job.input;
    td_poll poll = {runtime};
    for (int64_t channel = begin; channel < end; channel++) {
        double sum = 0, squares = 0;
        EACH_ROW(i)
            sum += SUM_VECTORS(length, AT(x + i));
        const S mean = ((S *)job.mean)[channel] = (S)(sum / (double)(job.batch * length));
        EACH_ROW(i)
            squares += SUM_VECTORS(length, (AT(x + i) - mean) * (AT(x + i) - mean));
        ((S *)job.variance)[channel] = (S)(squares / (double)(job.batch * length));
    }
}

#define CHANNEL(values, otherwise) ((values) ? ((const S *)(values))[channel] : (otherwise))

static void F(channel_norm)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_norm_channels job = *(td_norm_channels *)context;
    const td_runtime *runtime = job.runtime;
    const int64_t length = job.length;
    const S *x = job.input;
    S *out = job.out;
    td_poll poll = {runtime};
    for (int64_t channel = begin; channel < end; channel++) {
        const S mean = CHANNEL(job.mean, 0), bias = CHANNEL(job.bias, 0);
        const S scale = (S)(1 / sqrt(CHANNEL(job.variance, 1) + job.eps) * CHANNEL(job.weight, 1));
        EACH_ROW(i)
            FOR_VECTORS(length, PUT(out + i, (AT(x + i) - mean) * scale + bias));
    }
}

static void F(channel_norm_backward)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_norm_channels job = *(td_norm_channels *)context;
    const td_runtime *runtime = job.runtime;
    const int64_t length = job.length;
    const S *x = job.input, *g = job.gradient;
    S *out = job.out;
    td_poll poll = {runtime};
    for (int64_t channel = begin; channel < end; channel++) {
        const S mean = CHANNEL(job.mean, 0);
        const double unit = 1 / sqrt(CHANNEL(job.variance, 1) + job.eps), count = (double)(job.batch * length);
        double sum = 0, products = 0;
        EACH_ROW(i) {
            products += SUM_VECTORS(length, AT(g + i) * (AT(x + i) - mean));
            sum += SUM_VECTORS(length, AT(g + i));
        }
        ((S *)job.by_weight)[channel] = (S)(products * unit);
        ((S *)job.by_bias)[channel] = (S)sum;
        const S scale = (S)(unit * CHANNEL(job.weight, 1));
        const S level = (S)(sum / count), slope = (S)(products * unit * unit / count);
        if (out)
            EACH_ROW(i)
                FOR_VECTORS(length, PUT(out + i, (job.training ? AT(g + i) - level - (AT(x + i) - mean) * slope : AT(g + i)) * scale));
    }
}

#undef EACH_ROW
#undef CHANNEL

static S F(class_weight)(const td_class_rows *job, int64_t target)
{
    if (target == job->ignored)
        return 0;
    return job->weight ? ((const S *)job->weight)[target] : 1;
}

static void F(class_loss)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_class_rows *job = context;
    const td_runtime *runtime = job->runtime;
    for (int64_t row = begin; row < end; row++) {
        const S *x = (const S *)job->input + row * job->length;
        int64_t target = job->target[row];
        double loss = target == job->ignored ? 0 : -x[target];
        if (job->logits && target != job->ignored) {
            S shift = F(largest)(runtime, x, job->length);
            loss = (loss + shift) + log(F(sum_exp)(runtime, x, job->length, shift, NULL));
        }
        S weight = F(class_weight)(job, target);
        ((S *)job->out)[row] = (S)(loss * weight);
        ((S *)job->out_weights)[row] = weight;
    }
}

static void F(class_loss_backward)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_class_rows *job = context;
    const td_runtime *runtime = job->runtime;
    for (int64_t row = begin; row < end; row++) {
        S *out = (S *)job->out + row * job->length;
        int64_t target = job->target[row];
        bool counts = target != job->ignored;
        S factor = counts ? ((const S *)job->gradient)[row] * F(class_weight)(job, target) : 0;
        if (job->logits)
            F(scaled_softmax)(runtime, (const S *)job->input + row * job->length, job->length, factor, false, out);
        else
            FOR_VECTORS(job->length, PUT(out, K(0)));
        if (counts)
            out[target] -= factor;
    }
}

static void F(rotate)(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_rotary_rows *job = context;
    const td_runtime *runtime = job->runtime;
    const int64_t *shape = job->like->shape, last = job->like->rank - 1, half = shape[last] / 2;
    const bool transposed = job->transposed;
    for (int64_t row = begin; row < end; row++) {
        const S *x = job->operands[0], *cosines = job->operands[1], *sines = job->operands[2];
        for (int64_t dim = last - 1, rest = row; rest; rest /= shape[dim--]) {
            int64_t index = rest % shape[dim];
            x += index * job->strides[dim][0];
            cosines += index * job->strides[dim][1];
            sines += index * job->strides[dim][2];
        }
        S *out = (S *)job->out + row * 2 * half;
        FOR_VECTORS(half, T first = AT(x); T second = AT(x + half);
                    T into_first = transposed ? AT(sines + half) : -AT(sines);
                    T into_second = transposed ? -AT(sines) : AT(sines + half);
                    PUT(out, first * AT(cosines) + second * into_first);
                    PUT(out + half, second * AT(cosines + half) + first * into_second));
    }
}
