#include "daemon/server/state/manifest.h"

#include <math.h>
#include <openssl/crypto.h>
#include <string.h>

#include "common/safetensors.h"
#include "common/text.h"
#include "daemon/store/tree.h"

enum {
    /* A user's value lies a few levels down. */
    MAX_DEPTH = 2 * TD_MAX_VALUE_DEPTH,
    CHECK_PERIOD = 16 << 10, /* bytes of text between calls of may_continue */
};

/* ---- Encoding */

static json_t *tagged(const char *tag, json_t *content)
{
    return json_pack("{so}", tag, content);
}

static json_t *encode_text(const char *text)
{
    size_t length = strlen(text);
    if (td_text_is_utf8(text, length))
        return json_string(text);
    TD_AUTO_FREE char *digits = td_allocate(length + 1, 2);
    for (size_t i = 0; i < length; i++)
        snprintf(digits + 2 * i, 3, "%02x", (unsigned char)text[i]);
    return tagged("$bytes", json_string(digits));
}

static json_t *encode_real(double real)
{
    if (isfinite(real))
        return json_real(real);
    return tagged("$float", json_string(isnan(real) ? "nan" : real < 0 ? "-inf" : "inf"));
}

/* Whether a JSON array or object can stand for it as it is. */
static bool is_plain(const td_value *value)
{
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < value->count; i++) {
        const char *key = value->items[i].key;
        if (value->kind == TD_VALUE_LIST ? key != NULL
                                         : !key || *key == '$' || json_object_get(seen, key) ||
                                               json_object_set_new(seen, key, json_null()) != 0)
            return false;
    }
    return true;
}

/* Takes the JSON. */
static void print_json(FILE *out, json_t *json)
{
    json_dumpf(json, out, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(json);
}

static void encode_items(FILE *out, const td_value *value, const td_tensor_codec *codec)
{
    bool plain = is_plain(value), is_map = value->kind == TD_VALUE_MAP;
    fputs(plain ? (is_map ? "{" : "[") : (is_map ? "{\"$map\":[" : "{\"$list\":["), out);
    for (size_t i = 0; i < value->count && !ferror(out); i++) {
        const char *key = value->items[i].key;
        fputs(i ? "," : "", out);
        fputs(plain ? "" : "[", out);
        if (is_map || !plain) {
            print_json(out, key ? encode_text(key) : json_null());
            fputc(plain ? ':' : ',', out);
        }
        td_manifest_encode(out, &value->items[i], codec);
        fputs(plain ? "" : "]", out);
    }
    fputs(plain ? (is_map ? "}" : "]") : "]}", out);
}

static json_t *encode_leaf(const td_value *value, const td_tensor_codec *codec)
{
    switch (value->kind) {
    case TD_VALUE_BOOL:
        return json_boolean(value->boolean);
    case TD_VALUE_INT:
        return json_integer(value->integer);
    case TD_VALUE_FLOAT:
        return encode_real(value->real);
    case TD_VALUE_STRING:
        return encode_text(value->string);
    case TD_VALUE_REFERENCE:
        return tagged("$reference", encode_text(value->string));
    case TD_VALUE_TENSOR:
        return tagged("$tensor", codec->encode(codec->self, value));
    case TD_VALUE_LITERAL:
        return tagged("$literal", codec->encode(codec->self, value));
    default:
        return json_null();
    }
}

void td_manifest_encode(FILE *out, const td_value *value, const td_tensor_codec *codec)
{
    if (td_value_has_items(value))
        encode_items(out, value, codec);
    else
        print_json(out, encode_leaf(value, codec));
}

uint64_t td_manifest_least_size(const td_value *value)
{
    enum {
        TENSOR_BYTES = 96 /* its place, and either its view or its entry in the header */
    };
    uint64_t bytes = 1 + (value->key ? strlen(value->key) + strlen("\\\"\\\":") : 0);
    if (value->kind == TD_VALUE_STRING || value->kind == TD_VALUE_REFERENCE)
        bytes += strlen(value->string);
    if (value->kind == TD_VALUE_TENSOR || value->kind == TD_VALUE_LITERAL)
        bytes += TENSOR_BYTES;
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        bytes += td_manifest_least_size(&value->items[i]);
    return bytes;
}

td_status td_manifest_check_size(uint64_t bytes, td_error *err)
{
    if (bytes > TD_SAFETENSORS_MAX_HEADER)
        return td_fail(err, TD_LIMIT,
                       "the names and functions need more than the %d bytes of a header",
                       TD_SAFETENSORS_MAX_HEADER);
    return TD_OK;
}

/* ---- Decoding */

typedef struct decoder {
    td_scanner scanner;
    const char *end, *checked;
    const td_tensor_codec *codec;
    bool keeps_items;
    int depth;
} decoder;

static td_status decode(decoder *d, td_value *value, td_error *err);

static td_status require(bool sound, td_error *err)
{
    return sound ? TD_OK : td_damaged(err, "a value is missing, misspelt or nested too deeply");
}

static td_status expect(decoder *d, char wanted, td_error *err)
{
    return require(td_scan_take(&d->scanner, wanted), err);
}

static td_status decode_string(decoder *d, char **text, td_error *err)
{
    return require(td_scan_long_string(&d->scanner, text, err) == TD_OK, err);
}

/* For a scalar or a tensor's place. NULL if it is no JSON. */
static json_t *decode_json(decoder *d)
{
    json_error_t outcome;
    json_t *json = json_loadb(d->scanner.at, (size_t)(d->end - d->scanner.at),
                              JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &outcome);
    d->scanner.at += json ? outcome.position : 0;
    return json;
}

/* A string or `$bytes`, or else null where that is allowed. */
static td_status decode_text(decoder *d, bool may_be_null, char **text, td_error *err)
{
    TD_CLEANUP(td_value_clear) td_value value = {0};
    TD_TRY(decode(d, &value, err));
    *text = value.kind == TD_VALUE_STRING ? TD_TAKE(value.string) : NULL;
    return require(*text || (may_be_null && value.kind == TD_VALUE_NONE), err);
}

/* From after the opening bracket. */
static td_status decode_items(decoder *d, td_value_kind kind, bool as_pairs, td_value *value,
                              td_error *err)
{
    bool is_object = kind == TD_VALUE_MAP && !as_pairs;
    char close = is_object ? '}' : ']';
    value->kind = kind;
    for (bool more = !td_scan_take(&d->scanner, close); more;) {
        TD_CLEANUP(td_value_clear) td_value discarded = {0};
        td_value *item = d->keeps_items ? td_tree_add(value, NULL, discarded) : &discarded;
        if (as_pairs) {
            TD_TRY(expect(d, '[', err));
            TD_TRY(decode_text(d, kind == TD_VALUE_LIST, &item->key, err));
            TD_TRY(expect(d, ',', err));
        } else if (is_object) {
            TD_TRY(decode_string(d, &item->key, err));
            TD_TRY(expect(d, ':', err));
        }
        TD_TRY(decode(d, item, err));
        TD_TRY(as_pairs ? expect(d, ']', err) : TD_OK);
        TD_TRY(require(td_scan_next_item(&d->scanner, close, &more, err) == TD_OK, err));
    }
    td_value *fitted = value->count ? realloc(value->items, value->count * sizeof *fitted) : NULL;
    value->items = fitted ? fitted : value->items;
    return TD_OK;
}

static td_status decode_tagged(decoder *d, const char *tag, td_value *value, td_error *err)
{
    bool is_literal = strcmp(tag, "$literal") == 0, is_map = strcmp(tag, "$map") == 0;
    if (is_literal || strcmp(tag, "$tensor") == 0) {
        json_auto_t *place = decode_json(d);
        TD_TRY(require(place, err));
        TD_TRY(d->codec->decode(d->codec->self, place, &value->tensor, err));
        is_literal = is_literal && !td_dtype_has_blocks(value->tensor->dtype);
        value->kind = is_literal ? TD_VALUE_LITERAL : TD_VALUE_TENSOR;
        return TD_OK;
    }
    if (is_map || strcmp(tag, "$list") == 0) {
        TD_TRY(expect(d, '[', err));
        return decode_items(d, is_map ? TD_VALUE_MAP : TD_VALUE_LIST, true, value, err);
    }
    if (strcmp(tag, "$reference") == 0) {
        value->kind = TD_VALUE_REFERENCE;
        return decode_text(d, false, &value->string, err);
    }
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(decode_string(d, &text, err));
    if (strcmp(tag, "$float") == 0) {
        value->kind = TD_VALUE_FLOAT;
        value->real = strtod(text, NULL);
        return TD_OK;
    }
    size_t length = strlen(text) / 2;
    value->kind = TD_VALUE_STRING;
    value->string = td_allocate(length + 1, 1);
    return require(
        strcmp(tag, "$bytes") == 0 &&
            OPENSSL_hexstr2buf_ex((unsigned char *)value->string, length, NULL, text, '\0'),
        err);
}

static td_status decode_object(decoder *d, td_value *value, td_error *err)
{
    if (td_scan_peek(&d->scanner) != '"' || d->scanner.at[1] != '$')
        return decode_items(d, TD_VALUE_MAP, false, value, err);
    TD_AUTO_FREE char *tag = NULL;
    TD_TRY(decode_string(d, &tag, err));
    TD_TRY(expect(d, ':', err));
    TD_TRY(decode_tagged(d, tag, value, err));
    return expect(d, '}', err);
}

static td_status decode_scalar(decoder *d, td_value *value, td_error *err)
{
    if (td_scan_peek(&d->scanner) == '"') {
        value->kind = TD_VALUE_STRING;
        return decode_string(d, &value->string, err);
    }
    json_auto_t *json = decode_json(d);
    if (json_is_integer(json)) {
        value->kind = TD_VALUE_INT;
        value->integer = json_integer_value(json);
    } else if (json_is_real(json)) {
        value->kind = TD_VALUE_FLOAT;
        value->real = json_real_value(json);
    } else if (json_is_boolean(json)) {
        value->kind = TD_VALUE_BOOL;
        value->boolean = json_is_true(json);
    }
    return require(json, err);
}

static td_status decode(decoder *d, td_value *value, td_error *err)
{
    if (d->scanner.at - d->checked > CHECK_PERIOD) {
        d->checked = d->scanner.at;
        TD_TRY(d->codec->may_continue(d->codec->self, err));
    }
    TD_TRY(require(++d->depth <= MAX_DEPTH, err));
    if (td_scan_take(&d->scanner, '{'))
        TD_TRY(decode_object(d, value, err));
    else if (td_scan_take(&d->scanner, '['))
        TD_TRY(decode_items(d, TD_VALUE_LIST, false, value, err));
    else
        TD_TRY(decode_scalar(d, value, err));
    d->depth--;
    return TD_OK;
}

td_status td_manifest_decode(const char *text, const td_tensor_codec *codec, td_value *value,
                             td_error *err)
{
    TD_CLEANUP(td_value_clear) td_value discarded = {0};
    decoder d = {{text, text}, text + strlen(text), text, codec, value != NULL};
    TD_TRY(decode(&d, value ? value : &discarded, err));
    return require(td_scan_peek(&d.scanner) == '\0', err);
}
