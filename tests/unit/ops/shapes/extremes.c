/* Each sample, with extreme values in place of some of its words. Under the sanitizers this finds
 * size arithmetic that overflows. */
#include <stdio.h>

#include "daemon/ops/registry.h"
#include "tests/unit/ops/shapes/cases.h"
#include "tests/unit/ops/words.h"

/* Words to pick from. */
static const char numbers[] =
    "9223372036854775807 -9223372036854775808 4611686018427387904 -4611686018427387904 "
    "4294967296 -1 0 1 2 11 -13 1e300 nan";
static const char lists[] =
    "[] [0] [-1,-1] [9223372036854775807] [0,4611686018427387904] "
    "[4611686018427387904,0,4611686018427387904] "
    "[-9223372036854775808,9223372036854775807] [9223372036854775807,-9223372036854775808] "
    "[4611686018427387904,-4611686018427387904] [1,1,1,1,1,1,1,1,1,1,1,1] "
    "[0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]";
static const char tensors[] =
    "f[] f[0] f[0,0] i2[] i2[0] b[2] 2 0.5 f[0,1099511627776] i2[1099511627776,0] "
    "bool:[0,9223372036854775807]{} uint8:[9223372036854775807,0]{} "
    "int8:[0,1,1,9223372036854775807]{} f[1,1,1,1,1,1,1,1,1,1,1,2] i1[1,1,1,1,1,1,1,1,1,1,1,2]";

static size_t pick(uint64_t *random, size_t count)
{
    *random = *random * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*random >> 33) % count;
}

/* The word itself or another of its kind. It ends at a space. */
static const char *replacement(uint64_t *random, const char *word)
{
    const char *words = *word == '[' ? lists : strchr(word, '[') ? tensors : numbers;
    if (pick(random, 2) || (words == numbers && !strchr("-0123456789", *word)))
        return word;
    const char *chosen = words;
    size_t seen = 1;
    for (const char *gap = words; (gap = strchr(gap + 1, ' '));)
        chosen = pick(random, ++seen) ? chosen : gap + 1;
    return chosen;
}

static void mutate(uint64_t *random, const char *sample, char *text, size_t size)
{
    TD_AUTO_FREE char *copy = td_strdup(sample);
    size_t used = 0;
    for (char *rest = copy, *word; (word = strsep(&rest, " "));) {
        int key = strchr(word, '=') ? (int)strcspn(word, "=") + 1 : 0;
        if (!*word)
            continue;
        const char *value = replacement(random, word + key);
        used += (size_t)snprintf(text + used, size - used, " %.*s%.*s", key, word,
                                 (int)strcspn(value, " "), value);
    }
}

static td_status differentiate(const td_tape *tape, const td_value *results, td_error *err)
{
    TD_AUTO_FREE td_tensor **seeds = TD_NEW_ARRAY(td_tensor *, results->count);
    td_tensor *gradients[MAX_VARIABLES] = {0};
    seeds[0] = results->items[0].tensor;
    td_status status = td_tape_backward(tape, seeds, gradients, err);
    for (size_t i = 0; i < MAX_VARIABLES; i++)
        td_tensor_unref(gradients[i]);
    return status;
}

/* Whether the call worked. If not, it has to blame its arguments. */
static bool attempt(const char *op, const char *text)
{
    arguments a = {TD_FLOAT32};
    td_value results = {0};
    td_tape *tape = NULL;
    td_error err;
    arguments_read(&a, test_runtime, text);
    td_status status = arguments_call(&a, test_runtime, op, &results, &tape, &err);
    if (tape)
        status = differentiate(tape, &results, &err);
    if (status == TD_FAILED)
        ck_abort_msg("%s%s: %s", op, text, err.message);
    td_tape_free(tape);
    td_value_clear(&results);
    td_value_clear(&a.list);
    return status == TD_OK;
}

static int attempt_samples(const td_op *op, uint64_t *random)
{
    TD_AUTO_FREE char *samples = td_strdup(op->samples);
    int worked = 0;
    for (char *rest = samples, *sample; (sample = strsep(&rest, ";"));) {
        for (int i = 0; i < 300; i++) {
            char text[1024] = "";
            mutate(random, sample, text, sizeof text);
            worked += attempt(op->name, text);
        }
    }
    return worked;
}

START_TEST(extreme_arguments_work_or_are_refused)
{
    uint64_t random = 1;
    td_op_summary summary;
    size_t tried = 0;
    for (size_t i = 0; td_op_describe(test_runtime, i, &summary); i++) {
        if (!strstr("Shapes Indexing Sorting Creation Random", summary.group))
            continue;
        const td_op_entry *entry = td_registry_find(td_registry_of(test_runtime), summary.name);
        for (size_t k = 0; k < entry->overload_count; k++, tried++)
            ck_assert_int_gt(attempt_samples(entry->overloads[k].op, &random), 0);
    }
    ck_assert_uint_gt(tried, 50);
}
END_TEST

Suite *extremes_suite(void)
{
    return SUITE_OF("extremes", extreme_arguments_work_or_are_refused);
}
