#include <math.h>

#include "common/dtype.h"
#include "common/half.h"
#include "common/net/buffer.h"
#include "common/net/packing.h"
#include "common/suggest.h"
#include "tests/unit/common/fixture.h"

START_TEST(errors_take_prefixes_and_never_overflow)
{
    td_error err;
    ck_assert_int_eq(td_fail(&err, TD_LIMIT, "%d is too many", 5), TD_LIMIT);
    ck_assert_int_eq(td_error_prefix(&err, "w%d", 1), TD_LIMIT);
    ck_assert_str_eq(err.message, "w1: 5 is too many");
    td_error_set(&err, TD_FAILED, "%s%*s", err.message, TD_ERROR_SIZE, "");
    td_error_prefix(&err, "op");
    ck_assert_uint_eq(strlen(err.message), TD_ERROR_SIZE - 1);
    ck_assert_mem_eq(err.message, "op: w1: 5", 9);
    ck_assert_str_eq(td_status_name(TD_TIMEOUT), "timed out");
    ck_assert_str_eq(td_status_name((td_status)99), "failed");
}

START_TEST(a_strange_error_from_the_wire_is_still_a_failure)
{
    Td__Error wire = TD__ERROR__INIT;
    td_error err;
    ASSERT_FAILS(td_error_from_wire(&wire, &err), TD_FAILED, "failed");
    wire.status = (Td__Status)99;
    wire.message = "100%s new";
    ASSERT_FAILS(td_error_from_wire(&wire, &err), TD_FAILED, "100%s new");
}

START_TEST(dtypes_have_pytorchs_names_and_the_wires_numbers)
{
    for (td_dtype dtype = TD_FLOAT32; dtype < TD_DTYPE_END; dtype++) {
        ck_assert_int_eq(td_dtype_find(td_dtype_name(dtype)), dtype);
        const ProtobufCEnumValue *wire =
            protobuf_c_enum_descriptor_get_value(&td__dtype__descriptor, (int)dtype);
        ck_assert_int_eq(strcasecmp(wire->name, td_dtype_name(dtype)), 0);
    }
    ck_assert_int_eq(td_dtype_find("torch.half"), TD_FLOAT16);
    ck_assert_int_eq(td_dtype_find("long"), TD_INT64);
    ck_assert_int_eq(td_dtype_find("none"), TD_NO_DTYPE);
    ck_assert_int_eq(td_dtype_find("complex64"), TD_NO_DTYPE);
}

/* Widens again what narrowing made of `value`, in a whole block. */
static double round_trip(td_dtype dtype, double value)
{
    const td_dtype_traits *traits = td_traits(dtype);
    union {
        float f32[256];
        double f64[256];
        int64_t i64[256];
    } wide = {0};
    char stored[sizeof wide];
    if (traits->compute == TD_INT64)
        wide.i64[0] = (int64_t)value;
    else if (traits->compute == TD_FLOAT32)
        wide.f32[0] = (float)value;
    else
        wide.f64[0] = value;
    traits->narrow(traits->block_size, stored + 1, &wide);
    memset(&wide, 0xff, sizeof wide);
    traits->widen(traits->block_size, &wide, stored + 1);
    if (traits->compute == TD_INT64)
        return (double)wide.i64[0];
    return traits->compute == TD_FLOAT32 ? wide.f32[0] : wide.f64[0];
}

START_TEST(a_dtypes_traits_agree_with_its_conversions)
{
    td_dtype dtype = (td_dtype)_i;
    const td_dtype_traits *traits = td_traits(dtype);
    ck_assert_msg(traits->name && traits->widen && traits->narrow, "dtype %d has no row", _i);
    ck_assert(!traits->safetensors || td_dtype_of_safetensors(traits->safetensors) == dtype);
    ck_assert(!traits->numpy || td_dtype_of_numpy(traits->numpy) == dtype);
    ck_assert_int_eq(td_compute_dtype(traits->compute), traits->compute);

    uint64_t size = 0;
    td_error err;
    ASSERT_OK(td_shape_bytes(dtype, 2, (int64_t[]){3, traits->block_size}, &size, &err));
    ck_assert_uint_eq(size, 3 * (uint64_t)traits->block_bytes);
    ck_assert_uint_eq(td_dtype_bytes(dtype, 3 * (uint64_t)traits->block_size), size);

    ck_assert(round_trip(dtype, 0) == 0);
    if (td_dtype_has_blocks(dtype) || dtype == TD_INT64)
        return;
    ck_assert(round_trip(dtype, traits->largest) == traits->largest);
    double limit = ldexp(1, traits->digits);
    ck_assert(round_trip(dtype, limit - 1) == limit - 1);
    ck_assert(dtype == TD_FLOAT64 || round_trip(dtype, limit + 1) != limit + 1);
    bool has_sign = traits->kind == TD_KIND_SIGNED || traits->kind == TD_KIND_FLOATING;
    ck_assert((round_trip(dtype, -1) == -1) == has_sign);
}

START_TEST(shapes_from_outside_are_checked)
{
    td_error err;
    uint64_t size;
    ASSERT_OK(td_shape_bytes(TD_FLOAT64, 2, (int64_t[]){3, INT64_C(1) << 32}, &size, &err));
    ck_assert_uint_eq(size, UINT64_C(24) << 32);
    ASSERT_OK(td_shape_bytes(TD_INT16, 0, NULL, &size, &err));
    ck_assert_uint_eq(size, 2);
    ASSERT_OK(td_shape_bytes(TD_BOOL, 2, (int64_t[]){5, 0}, &size, &err));
    ck_assert_uint_eq(size, 0);
    ASSERT_FAILS(td_shape_bytes(TD_BOOL, 2, (int64_t[]){2, -1}, &size, &err), TD_INVALID, "[2,-1]");
    ASSERT_FAILS(td_shape_bytes(TD_INT32, 2, (int64_t[]){0, INT64_MAX}, &size, &err), TD_LIMIT,
                 "overflows");
    ASSERT_FAILS(td_shape_bytes(TD_DTYPE_END, 0, NULL, &size, &err), TD_UNSUPPORTED, "is unknown");
    int64_t widest[TD_MAX_RANK + 1];
    for (size_t i = 0; i < TD_COUNT(widest); i++)
        widest[i] = INT64_MIN;
    td_shape_words words = td_shape_text(TD_COUNT(widest), widest);
    ck_assert_pstr_eq(strrchr(words.text, ','), ",...]");
}

START_TEST(names_and_references_are_spelled_strictly)
{
    td_error err;
    char worker[TD_WORKER_SIZE];
    const char *key;
    ASSERT_OK(td_reference_split("gpu-1.a:h.0:größe", worker, &key, &err));
    ck_assert_str_eq(worker, "gpu-1.a");
    ck_assert_str_eq(key, "h.0:größe");
    ASSERT_OK(td_name_check("0.weight", &err));
    ck_assert(td_key_is_id("0abc_1") && !td_key_is_id("0.weight") && !td_key_is_id(""));
    ASSERT_FAILS(td_name_check("0abc", &err), TD_INVALID, "digit");
    ASSERT_FAILS(td_name_check("a,b", &err), TD_INVALID, "','");
    ASSERT_FAILS(td_name_check("a\n", &err), TD_INVALID, "control");
    ASSERT_FAILS(td_name_check("\xff", &err), TD_INVALID, "UTF-8");
    ASSERT_FAILS(td_reference_split("w0:", worker, &key, &err), TD_INVALID, "w0:name");
    ASSERT_FAILS(td_reference_split("0w:x", worker, &key, &err), TD_INVALID, "w0:name");
    ASSERT_OK(td_context_home("w1@3abc", worker, &err));
    ck_assert_str_eq(worker, "w1");
    ASSERT_FAILS(td_context_home("w1:3abc", worker, &err), TD_INVALID, "context");

    char longest[TD_WORKER_SIZE + 1] = {0};
    memset(longest, 'w', TD_WORKER_SIZE);
    ASSERT_FAILS(td_worker_check(longest, &err), TD_INVALID, "worker's name");
    ASSERT_OK(td_worker_check(longest + 1, &err));
}

START_TEST(ids_differ_within_and_between_sources)
{
    char ids[200][TD_ID_SIZE];
    td_id_source sources[2];
    td_id_source_init(&sources[0]);
    td_id_source_init(&sources[1]);
    size_t repeats = 0;
    for (size_t i = 0; i < TD_COUNT(ids); i++) {
        td_id_next(&sources[i % 2], ids[i]);
        ck_assert(td_key_is_id(ids[i]));
        for (size_t j = 0; j < i; j++)
            repeats += strcmp(ids[i], ids[j]) == 0;
    }
    ck_assert_uint_eq(repeats, 0);
    char key[TD_KEY_SIZE];
    td_result_key("7x", 2, key);
    ck_assert_str_eq(key, "7x_2");
}

static const char *const suggestions[][2] = {
    {"matmull", "; did you mean 'matmul'?"},
    {"smu", "; did you mean 'sum'?"},
    {"SOFTMAX", "; did you mean 'softmax'?"},
    {"convolve", ""},
    {"x", ""},
    {"", ""},
};

START_TEST(only_close_words_are_suggested)
{
    static const char *const known[] = {"t", "mul", "matmul", "sum", "softmax"};
    td_suggestion suggestion = {.typed = suggestions[_i][0]};
    for (size_t i = 0; i < TD_COUNT(known); i++)
        td_suggestion_offer(&suggestion, known[i]);
    ck_assert_str_eq(td_suggestion_hint(&suggestion), suggestions[_i][1]);
}

static const struct {
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
    int fraction_bits, bias;
    uint16_t infinity;
} halves[] = {
    {td_float16_to_float, td_float_to_float16, 10, 15, 0x7c00},
    {td_bfloat16_to_float, td_float_to_bfloat16, 7, 127, 0x7f80},
};

/* By the formats' definition. The pattern of infinity gives the power of two that would be next. */
static double half_value(int format, int bits)
{
    int width = halves[format].fraction_bits;
    int exponent = bits >> width;
    int fraction = (bits & ((1 << width) - 1)) | (exponent ? 1 << width : 0);
    return ldexp(fraction, TD_MAX(exponent, 1) - halves[format].bias - width);
}

START_TEST(every_half_converts_exactly_and_rounds_to_even)
{
    float (*widen)(uint16_t) = halves[_i].widen;
    uint16_t (*narrow)(float) = halves[_i].narrow;
    for (uint16_t bits = 0; bits < halves[_i].infinity; bits++) {
        float value = (float)half_value(_i, bits);
        float middle = (float)((half_value(_i, bits) + half_value(_i, bits + 1)) / 2);
        if (widen(bits) != value || widen(bits | 0x8000) != -value || narrow(value) != bits ||
            narrow(-value) != (bits | 0x8000) || narrow(middle) != bits + bits % 2 ||
            narrow(nextafterf(middle, 0)) != bits ||
            narrow(nextafterf(middle, INFINITY)) != bits + 1)
            ck_abort_msg("the pattern %#x converts wrongly", bits);
    }
    ck_assert(widen(halves[_i].infinity) == INFINITY && narrow(INFINITY) == halves[_i].infinity);
    ck_assert(isnan(widen(narrow(NAN))) && isnan(widen(narrow(td_bits_float(0x7f800001)))));
}

START_TEST(a_buffer_that_is_kept_flowing_stays_small)
{
    td_buffer buffer = {0};
    uint32_t read = 0;
    for (uint32_t written = 0; written < 100000; written++) {
        td_buffer_append(&buffer, &written, sizeof written);
        if (written >= 500 && memcmp(td_buffer_data(&buffer), &read, sizeof read) == 0) {
            td_buffer_consume(&buffer, sizeof read);
            read++;
        }
    }
    ck_assert_uint_eq(read, 99500);
    ck_assert_uint_le(buffer.capacity, 8192);
    td_buffer_clear(&buffer);
}

static void compare_packing(const ProtobufCFieldDescriptor *field)
{
    bool is_body = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    ck_assert(is_body || field->id <= TD_LAST_HEAD_FIELD);
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.id = 300;
    envelope.partial = true;
    TD_AUTO_FREE void *body = NULL;
    if (is_body) {
        const ProtobufCMessageDescriptor *type = field->descriptor;
        protobuf_c_message_init(type, body = td_allocate(1, type->sizeof_message));
        envelope.body_case = (Td__Envelope__BodyCase)field->id;
        envelope.call = body;
    }
    if (envelope.body_case == TD__ENVELOPE__BODY_FETCH)
        envelope.fetch->acknowledge = true;

    uint8_t expected[64] = {0}, packed[64] = {0};
    ck_assert_uint_eq(td_envelope_size(&envelope), td__envelope__pack(&envelope, expected));
    td_envelope_pack(&envelope, packed);
    ck_assert_mem_eq(packed, expected, sizeof packed);
}

START_TEST(every_body_is_packed_as_protobuf_c_would)
{
    for (unsigned i = 0; i < td__envelope__descriptor.n_fields; i++)
        compare_packing(&td__envelope__descriptor.fields[i]);
}

Suite *basics_suite(void)
{
    Suite *suite = suite_create("basics");
    TCase *tests = tcase_create("all");
    tcase_add_test(tests, errors_take_prefixes_and_never_overflow);
    tcase_add_test(tests, a_strange_error_from_the_wire_is_still_a_failure);
    tcase_add_test(tests, dtypes_have_pytorchs_names_and_the_wires_numbers);
    tcase_add_loop_test(tests, a_dtypes_traits_agree_with_its_conversions, TD_NO_DTYPE + 1,
                        TD_DTYPE_END);
    tcase_add_test(tests, shapes_from_outside_are_checked);
    tcase_add_test(tests, names_and_references_are_spelled_strictly);
    tcase_add_test(tests, ids_differ_within_and_between_sources);
    tcase_add_loop_test(tests, only_close_words_are_suggested, 0, TD_COUNT(suggestions));
    tcase_add_loop_test(tests, every_half_converts_exactly_and_rounds_to_even, 0, TD_COUNT(halves));
    tcase_add_test(tests, a_buffer_that_is_kept_flowing_stays_small);
    tcase_add_test(tests, every_body_is_packed_as_protobuf_c_would);
    suite_add_tcase(suite, tests);
    return suite;
}
