/* Finds a model's repeated submodules, and marks the blocks that are computed again. */
#include <math.h>
#include <string.h>

#include "client/model/place/instructions.h"
#include "client/model/place/sequence.h"
#include "common/memory.h"

enum {
    PATH_LOOKED_AT = 512, /* bytes */
    MOST_LEVELS = 4,      /* of lists within lists */
    LEAST_FOR_LEAF = 6,   /* instructions, for a module without submodules to be a block */
};

static const char *path_at(const td_op_sequence *sequence, size_t position)
{
    return td_module_of(sequence->model, sequence->at[position].instruction);
}

size_t td_shared_depth(const td_op_sequence *sequence, size_t position)
{
    const char *a = path_at(sequence, position - 1), *b = path_at(sequence, position);
    size_t depth = 0;
    for (size_t i = 0; i < PATH_LOOKED_AT; i++) {
        depth += i && (!a[i] || a[i] == '.') && (!b[i] || b[i] == '.');
        if (a[i] != b[i] || !a[i])
            break;
    }
    return depth;
}

/* Which names of a path are those of repeated modules. */
typedef struct numbering {
    size_t level;  /* 1 for the outermost */
    bool suffixes; /* "layer_3" is one, and not only "3" */
} numbering;

/* The length of the path up to the end of that name, or 0. */
static size_t numbered_length(const char *path, numbering names)
{
    for (size_t i = 0, start = 0, digits = 0; i < PATH_LOOKED_AT; i++) {
        if (path[i] && path[i] != '.') {
            digits = path[i] >= '0' && path[i] <= '9' ? digits + 1 : 0;
            continue;
        }
        if (digits && (names.suffixes || digits == i - start) && !--names.level)
            return i;
        if (!path[i])
            break;
        start = i + 1, digits = 0;
    }
    return 0;
}

/* The end of the instructions of the numbered module at `start`. Those of no numbered module that
 * lie among them, such as sizes, are part of it. */
static size_t module_end(const td_op_sequence *sequence, size_t start, size_t end, numbering names)
{
    const char *path = path_at(sequence, start);
    size_t length = numbered_length(path, names), last = start;
    for (size_t p = start + 1; p < end; p++) {
        size_t other = numbered_length(path_at(sequence, p), names);
        if (other == length && !memcmp(path, path_at(sequence, p), length))
            last = p;
        else if (other)
            break;
    }
    return last + 1;
}

/* An item of a Sequential may be a mere activation. */
static bool is_substantial(const td_op_sequence *sequence, size_t start, size_t end)
{
    for (size_t p = start; p < end; p++)
        if (sequence->at[p].instruction->module != sequence->at[start].instruction->module)
            return true;
    return end - start >= LEAST_FOR_LEAF;
}

static void find_among(td_op_sequence *sequence, size_t start, size_t end, numbering names)
{
    while (start < end) {
        if (!numbered_length(path_at(sequence, start), names)) {
            start++;
            continue;
        }
        size_t stop = module_end(sequence, start, end, names);
        if (2 * (stop - start) > sequence->count) {
            /* It is most of the model, so what repeats is inside it. */
            if (names.level < MOST_LEVELS)
                find_among(sequence, start, stop, (numbering){names.level + 1, names.suffixes});
        } else if (is_substantial(sequence, start, stop)) {
            for (size_t p = start; p < stop; p++)
                sequence->at[p].block = (uint32_t)start + 1;
        }
        start = stop;
    }
}

/* Whether a quarter of the ops are in repeated modules. */
static bool repeats_enough(const td_op_sequence *sequence)
{
    size_t ops = 0, repeated = 0;
    for (size_t p = 0; p < sequence->count; p++) {
        bool is_op = *sequence->at[p].instruction->op != '$';
        ops += is_op;
        repeated += is_op && sequence->at[p].block;
    }
    return 4 * repeated >= ops;
}

void td_find_repeated_modules(td_op_sequence *sequence)
{
    find_among(sequence, 0, sequence->count, (numbering){1, false});
    if (!repeats_enough(sequence))
        find_among(sequence, 0, sequence->count, (numbering){1, true});
}

static void mark(td_op_sequence *sequence, size_t start, size_t end)
{
    for (size_t p = start; end - start > 1 && p < end; p++)
        sequence->at[p].instruction->block = (uint32_t)start + 1;
}

static void mark_repeated(td_op_sequence *sequence, size_t start, size_t end)
{
    for (size_t p = start + 1; p <= end; p++) {
        if (p < end && sequence->at[p].block == sequence->at[start].block)
            continue;
        if (sequence->at[start].block)
            mark(sequence, start, p);
        start = p;
    }
}

/* Each block ends where the fewest bytes are live, from half to one and a half times the usual
 * length. Of equal places, the nearest to that length wins. */
static void mark_evenly(td_op_sequence *sequence, size_t start, size_t end)
{
    size_t usual = TD_MAX((size_t)lround(sqrt((double)(end - start))), 2), leeway = usual / 2;
    while (end - start > usual + leeway) {
        size_t best = start + usual;
        for (size_t i = 2; i <= 2 * leeway + 1; i++) {
            size_t p = i % 2 ? start + usual - i / 2 : start + usual + i / 2;
            const td_op_position *at = &sequence->at[p], *so_far = &sequence->at[best];
            if (!at->attached && (so_far->attached || at->live < so_far->live))
                best = p;
        }
        mark(sequence, start, best);
        start = best;
    }
    mark(sequence, start, end);
}

void td_mark_blocks(td_op_sequence *sequence)
{
    bool repeats = repeats_enough(sequence);
    for (size_t start = 0, p = 1; p <= sequence->count; p++) {
        if (p < sequence->count && sequence->at[p].worker == sequence->at[start].worker)
            continue;
        (repeats ? mark_repeated : mark_evenly)(sequence, start, p);
        start = p;
    }
}
