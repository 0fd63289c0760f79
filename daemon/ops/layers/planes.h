/* Loops over contiguous planes of float32, float64 or int64, under a sliding window. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/cpu/poll.h"
#include "daemon/ops/layers/window.h"

/* A rectangle of windows, over some neighbouring channels. Unfolded, it is a matrix with a row for
 * each channel and tap, and a column for each window. */
typedef struct td_patch {
    const td_window *window;
    int64_t channels;
    int64_t first[2], count[2];
} td_patch;

/* The context of the pooling loops, which are each a td_piece over planes. */
typedef struct td_pool_planes {
    const td_runtime *runtime;
    td_window window;
    const void *input;
    void *out;
    int64_t *indices; /* each maximum's position in its plane; -1 if the window missed the image */
    bool count_padding;
    int64_t divisor; /* of a mean; 0 for the window's area */
} td_pool_planes;

typedef struct td_plane_loops {
    void (*unfold)(const td_patch *patch, const void *image, void *matrix, td_poll *poll);
    /* Adds the matrix to the image, and spoils the matrix. */
    void (*fold)(const td_patch *patch, void *matrix, void *image, td_poll *poll);
    void (*fill)(void *plane, int64_t count, const void *value, td_poll *poll);
    td_piece *max, *max_backward, *mean, *mean_backward;
} td_plane_loops;

typedef struct td_plane_loop_set {
    td_plane_loops f32, f64, i64;
} td_plane_loop_set;

TD_SIMD_DECLARE(const td_plane_loop_set, td_plane_loops);

static inline const td_plane_loops *td_plane_loops_for(td_dtype dtype)
{
    const td_plane_loop_set *set = TD_SIMD_PICK(td_plane_loops);
    return dtype == TD_FLOAT32 ? &set->f32 : dtype == TD_FLOAT64 ? &set->f64 : &set->i64;
}

static inline int64_t td_image_area(const td_window *window)
{
    return window->axes[0].size * window->axes[1].size;
}

static inline int64_t td_window_count(const td_window *window)
{
    return window->axes[0].count * window->axes[1].count;
}

static inline int64_t td_window_taps(const td_window *window)
{
    return window->axes[0].kernel * window->axes[1].kernel;
}
