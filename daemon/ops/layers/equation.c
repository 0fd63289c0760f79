#include "daemon/ops/layers/equation.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(TD_LABELS <= 64, "a set of labels must fit a uint64_t");

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/* A term as it is written. */
typedef struct subscripts {
    td_term letters;
    int ellipsis; /* how many letters come before it, or -1 */
} subscripts;

/* Reads up to a comma, an arrow or the end, and returns where that is. */
static const char *read_subscripts(td_scope *s, const char *at, subscripts *read)
{
    *read = (subscripts){.ellipsis = -1};
    for (; *at && *at != ',' && strncmp(at, "->", 2) != 0 && !td_failed(s); at++) {
        const char *letter = strchr(alphabet, *at);
        if (letter && read->letters.rank == TD_MAX_RANK) {
            td_scope_fail(s, TD_LIMIT, "a term or the result is over the limit of %d dimensions",
                          TD_MAX_RANK);
        } else if (letter) {
            read->letters.labels[read->letters.rank++] = (uint8_t)(letter - alphabet);
        } else if (strncmp(at, "...", 3) == 0) {
            (void)TD_CHECK(s, read->ellipsis < 0, "a term of the equation has two ellipses");
            read->ellipsis = read->letters.rank;
            at += 2;
        } else if (*at != ' ') {
            td_scope_fail(s, TD_INVALID,
                          "the equation has '%c', but subscripts are a-z, A-Z and ...",
                          *at > ' ' && *at <= '~' ? *at : '?');
        }
    }
    return at;
}

/* The dimensions of an ellipsis take the last labels, so that they align as in broadcasting. */
static td_term spell_out(const subscripts *read, int hidden)
{
    td_term term = {0};
    for (int i = 0; i <= read->letters.rank; i++) {
        for (int left = i == read->ellipsis ? hidden : 0; left > 0; left--)
            term.labels[term.rank++] = (uint8_t)(TD_LABELS - left);
        if (i < read->letters.rank)
            term.labels[term.rank++] = read->letters.labels[i];
    }
    return term;
}

static void take_sizes(td_scope *s, const td_term *term, const td_tensor *x, int64_t *sizes)
{
    for (int i = 0; i < term->rank; i++) {
        int label = term->labels[i];
        int64_t size = x->shape[i], before = sizes[label];
        bool sound = size == before || size == 1 || before == 1;
        for (int j = 0; j < i && sound; j++) {
            if (term->labels[j] == label) {
                before = x->shape[j];
                sound = size == before;
            }
        }
        const char *name = label < TD_LETTERS ? &alphabet[label] : "...";
        (void)TD_CHECK(s, sound, "subscript %.*s has size %" PRId64 " and, in shape %s, %" PRId64,
                       label < TD_LETTERS ? 1 : 3, name, before, TD_SHAPE(x), size);
        sizes[label] = size == 1 ? sizes[label] : size;
    }
}

/* What the inputs say about the output. */
typedef struct tally {
    int uses[TD_LETTERS]; /* counted up to 2 */
    int hidden;           /* the most dimensions that an ellipsis stands for */
} tally;

static void take_input(td_scope *s, const subscripts *read, const td_tensor *x, size_t index,
                       td_equation *equation, tally *seen)
{
    int hidden = x->rank - read->letters.rank;
    if (!TD_CHECK(s, hidden == 0 || (hidden > 0 && read->ellipsis >= 0),
                  "operand %zu has shape %s, but its term has %d letters", index, TD_SHAPE(x),
                  read->letters.rank))
        return;
    for (int i = 0; i < read->letters.rank; i++)
        seen->uses[read->letters.labels[i]] += seen->uses[read->letters.labels[i]] < 2;
    seen->hidden = TD_MAX(seen->hidden, hidden);
    equation->inputs[index] = spell_out(read, hidden);
    take_sizes(s, &equation->inputs[index], x, equation->sizes);
}

/* Without an arrow: the ellipsis, then the letters that are used once, in alphabetical order. */
static subscripts implied_output(td_scope *s, const tally *seen)
{
    char text[TD_LETTERS + 4] = "...";
    for (size_t label = 0, length = 3; label < TD_LETTERS; label++)
        if (seen->uses[label] == 1)
            text[length++] = alphabet[label];
    subscripts output;
    read_subscripts(s, text, &output);
    return output;
}

static subscripts written_output(td_scope *s, const char *text, const tally *seen)
{
    subscripts output;
    text = read_subscripts(s, text, &output);
    (void)TD_CHECK(s, *text == '\0', "the equation has more than one term after its arrow");
    uint64_t taken = 0;
    for (int i = 0; i < output.letters.rank; i++) {
        int label = output.letters.labels[i];
        (void)TD_CHECK(s, seen->uses[label] > 0, "output subscript %c is in no operand",
                       alphabet[label]);
        (void)TD_CHECK(s, !(taken & td_label_bit(label)), "output subscript %c appears twice",
                       alphabet[label]);
        taken |= td_label_bit(label);
    }
    return output;
}

bool td_equation_read(td_scope *s, const char *text, size_t count, td_tensor *const *operands,
                      td_equation *equation)
{
    equation->inputs = td_scope_allocate(s, count, sizeof *equation->inputs);
    for (int label = 0; label < TD_LABELS; label++)
        equation->sizes[label] = 1;
    tally seen = {0};
    size_t terms = 0;
    for (bool more = true; more && !td_failed(s); terms++) {
        subscripts read;
        text = read_subscripts(s, text, &read);
        if (terms < count)
            take_input(s, &read, operands[terms], terms, equation, &seen);
        more = *text == ',';
        text += more;
    }
    if (!TD_CHECK(s, terms == count, "the equation has %zu terms, but there are %zu operands",
                  terms, count))
        return false;
    subscripts output = *text ? written_output(s, text + 2, &seen) : implied_output(s, &seen);
    int hidden = output.ellipsis < 0 ? 0 : seen.hidden;
    if (output.letters.rank + hidden > TD_MAX_RANK)
        td_scope_fail(s, TD_LIMIT, "the result has %d dimensions, over the limit of %d",
                      output.letters.rank + hidden, TD_MAX_RANK);
    else
        equation->output = spell_out(&output, hidden);
    return !td_failed(s);
}
