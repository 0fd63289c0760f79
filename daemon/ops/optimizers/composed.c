/* The rules in which an element's update depends on other elements. They are made of ops, and so
 * serve every device. */
#include <math.h>

#include "daemon/ops/compose.h"
#include "daemon/ops/optimizers/rules.h"

/* Frees all that was made since the mark, except `x`. */
static td_tensor *keep_only(td_scope *s, td_mark mark, td_tensor *x)
{
    td_scope_release(s, mark, 1, &x);
    return x;
}

static td_tensor *decayed(td_scope *s, const double *h, td_tensor *p)
{
    return h[TD_SET_WEIGHT_DECAY] == 0 ? p
                                       : td_mul(s, p, 1 - h[TD_SET_LR] * h[TD_SET_WEIGHT_DECAY]);
}

/* ---- Adafactor */

static double epsilon_of(td_dtype dtype)
{
    if (dtype == TD_FLOAT16 || dtype == TD_BFLOAT16)
        return dtype == TD_FLOAT16 ? 0x1p-10 : 0x1p-7;
    return dtype == TD_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
}

/* The root mean square in multiples of `unit`, or `least` if that is greater or the root is NaN. */
static td_tensor *bounded_rms(td_scope *s, td_tensor *x, double unit, double least)
{
    td_tensor *rms = td_div(s, td_do(s, "norm", x), sqrt((double)x->count) * unit);
    return td_where(s, td_do(s, "gt", rms, least), rms, least);
}

static td_tensor *mean_square(td_scope *s, td_tensor *x, int dim)
{
    td_tensor *norm = td_do(s, "norm", x, 2, dim, td_bool(true));
    return td_div(s, td_mul(s, norm, norm), x->shape[dim]);
}

td_tensor *td_adafactor_update(td_scope *s, const td_settings *settings, int64_t step,
                               td_dtype stored, td_tensor *parameter, td_tensor *gradient,
                               td_tensor **moments)
{
    enum {
        ROWS,
        COLUMNS,
        VARIANCE
    };
    const double *h = settings->at;
    double eps = h[TD_SET_EPS] < 0 ? epsilon_of(stored) : h[TD_SET_EPS];
    double weight = pow((double)step, h[TD_SET_BETA2_DECAY]);
    int last = parameter->rank - 1;
    if (moments[VARIANCE]) {
        moments[VARIANCE] =
            td_do(s, "lerp", moments[VARIANCE], td_mul(s, gradient, gradient), weight);
    } else {
        moments[ROWS] = td_do(s, "lerp", moments[ROWS], mean_square(s, gradient, last), weight);
        moments[COLUMNS] =
            td_do(s, "lerp", moments[COLUMNS], mean_square(s, gradient, last - 1), weight);
    }

    td_mark mark = td_scope_mark(s);
    td_tensor *x = moments[VARIANCE];
    if (!x) {
        td_tensor *mean =
            td_do(s, "clamp", td_do(s, "mean", moments[ROWS], -2, td_bool(true)), eps);
        x = keep_only(s, mark, td_div(s, td_mul(s, moments[ROWS], moments[COLUMNS]), mean));
    }
    x = keep_only(s, mark, td_do(s, "clamp", x, eps * eps));
    x = keep_only(s, mark, td_do(s, "rsqrt", x));
    x = keep_only(s, mark, td_mul(s, x, gradient));

    td_tensor *size = td_div(s, bounded_rms(s, parameter, 1, h[TD_SET_MIN_RMS]),
                             bounded_rms(s, x, h[TD_SET_CLIP], 1));
    double rate = fmin(h[TD_SET_LR], 1 / sqrt((double)step));
    return keep_only(
        s, mark, td_do(s, "addcmul", decayed(s, h, parameter), x, size, TD_KEY("value", -rate)));
}

/* ---- Muon */

static td_tensor *transposed(td_scope *s, td_tensor *x)
{
    return td_do(s, "transpose", x, 0, 1);
}

/* The Newton-Schulz iteration, which brings a matrix's singular values near 1. It works on the
 * smaller Gram matrix, and rounds to bfloat16 wherever PyTorch does. */
static td_tensor *orthogonalized(td_scope *s, const double *h, td_tensor *matrix)
{
    td_mark mark = td_scope_mark(s);
    bool is_tall = matrix->shape[0] > matrix->shape[1];
    td_tensor *x = td_cast(s, is_tall ? transposed(s, matrix) : matrix, TD_BFLOAT16);
    x = keep_only(s, mark, td_div(s, x, td_do(s, "clamp", td_do(s, "norm", x), h[TD_SET_EPS])));
    for (int i = 0; i < (int)h[TD_SET_NS_STEPS]; i++) {
        td_tensor *gram = td_do(s, "matmul", x, transposed(s, x));
        td_tensor *factor = td_do(s, "addmm", gram, gram, gram, TD_KEY("beta", h[TD_SET_NS_B]),
                                  TD_KEY("alpha", h[TD_SET_NS_C]));
        x = keep_only(s, mark, td_do(s, "addmm", x, factor, x, TD_KEY("beta", h[TD_SET_NS_A])));
    }
    return is_tall ? transposed(s, x) : x;
}

td_tensor *td_muon_update(td_scope *s, const td_settings *settings, int64_t step, td_dtype stored,
                          td_tensor *parameter, td_tensor *gradient, td_tensor **moments)
{
    const double *h = settings->at;
    double rows = (double)parameter->shape[0], columns = (double)parameter->shape[1];
    double ratio = h[TD_SET_MATCH_ADAMW] != 0 ? 0.2 * sqrt(fmax(rows, columns))
                                              : sqrt(fmax(1, rows / columns));
    td_tensor *x = moments[0] = td_do(s, "lerp", moments[0], gradient, 1 - h[TD_SET_MOMENTUM]);

    td_mark mark = td_scope_mark(s);
    if (h[TD_SET_NESTEROV] != 0)
        x = td_do(s, "lerp", gradient, x, h[TD_SET_MOMENTUM]);
    x = keep_only(s, mark, td_cast(s, orthogonalized(s, h, x), parameter->dtype));
    return keep_only(
        s, mark,
        td_do(s, "add", decayed(s, h, parameter), x, TD_KEY("alpha", -h[TD_SET_LR] * ratio)));
}
