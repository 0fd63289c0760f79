#include "daemon/server/state/manifest.h"

#include <math.h>
#include <openssl/crypto.h>
#include <string.h>

#include "common/text.h"

enum {
    /* A user's value lies a few levels down. */
    MAX_DEPTH = 2 * TD_MAX_VALUE_DEPTH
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

static json_t *encode_items(const td_value *value, const td_tensor_codec *codec)
{
    bool plain = is_plain(value), is_map = value->kind == TD_VALUE_MAP;
    json_t *json = plain && is_map ? json_object() : json_array();
    for (size_t i = 0; i < value->count; i++) {
        const char *key = value->items[i].key;
        json_t *item = td_manifest_encode(&value->items[i], codec);
        if (!plain)
            item = json_pack("[oo]", key ? encode_text(key) : json_null(), item);
        if (plain && is_map)
            json_object_set_new(json, key, item);
        else
            json_array_append_new(json, item);
    }
    return plain ? json : tagged(is_map ? "$map" : "$list", json);
}

json_t *td_manifest_encode(const td_value *value, const td_tensor_codec *codec)
{
    switch (value->kind) {
    case TD_VALUE_NONE:
        return json_null();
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
        return encode_items(value, codec);
    }
}

/* ---- Decoding */

typedef struct decoder {
    const td_tensor_codec *codec;
    int depth;
} decoder;

static td_status decode(decoder d, const json_t *json, td_value *value, td_error *err);

static td_status decode_text(const json_t *json, char **text, td_error *err)
{
    if (json_is_string(json)) {
        *text = td_strdup(json_string_value(json));
        return TD_OK;
    }
    const char *digits = json_string_value(json_object_get(json, "$bytes"));
    size_t size = digits ? strlen(digits) / 2 + 1 : 1;
    *text = td_allocate(size, 1);
    if (!digits || !OPENSSL_hexstr2buf_ex((unsigned char *)*text, size - 1, NULL, digits, '\0'))
        return td_damaged(err, "a text is misspelt");
    return TD_OK;
}

static void make_room(td_value *value, td_value_kind kind, size_t count)
{
    value->kind = kind;
    value->items = TD_NEW_ARRAY(td_value, count);
    value->count = count;
}

static td_status decode_pairs(decoder d, const json_t *pairs, td_value_kind kind, td_value *value,
                              td_error *err)
{
    make_room(value, kind, json_array_size(pairs));
    for (size_t i = 0; i < value->count; i++) {
        const json_t *pair = json_array_get(pairs, i);
        if (kind == TD_VALUE_MAP || !json_is_null(json_array_get(pair, 0)))
            TD_TRY(decode_text(json_array_get(pair, 0), &value->items[i].key, err));
        TD_TRY(decode(d, json_array_get(pair, 1), &value->items[i], err));
    }
    return TD_OK;
}

static td_status decode_tagged(decoder d, const json_t *json, const char *tag, td_value *value,
                               td_error *err)
{
    const json_t *content = json_object_get(json, tag);
    bool is_literal = strcmp(tag, "$literal") == 0, is_map = strcmp(tag, "$map") == 0;
    if (is_literal || strcmp(tag, "$tensor") == 0) {
        TD_TRY(d.codec->decode(d.codec->self, content, &value->tensor, err));
        value->kind = is_literal ? TD_VALUE_LITERAL : TD_VALUE_TENSOR;
        return TD_OK;
    }
    if (is_map || strcmp(tag, "$list") == 0)
        return decode_pairs(d, content, is_map ? TD_VALUE_MAP : TD_VALUE_LIST, value, err);
    if (strcmp(tag, "$float") == 0 && json_is_string(content)) {
        value->kind = TD_VALUE_FLOAT;
        value->real = strtod(json_string_value(content), NULL);
        return TD_OK;
    }
    bool is_reference = strcmp(tag, "$reference") == 0;
    value->kind = is_reference ? TD_VALUE_REFERENCE : TD_VALUE_STRING;
    return decode_text(is_reference ? content : json, &value->string, err);
}

static td_status decode_object(decoder d, json_t *json, td_value *value, td_error *err)
{
    void *at = json_object_iter(json);
    if (at && *json_object_iter_key(at) == '$')
        return decode_tagged(d, json, json_object_iter_key(at), value, err);
    make_room(value, TD_VALUE_MAP, json_object_size(json));
    for (td_value *item = value->items; at; at = json_object_iter_next(json, at), item++) {
        item->key = td_strdup(json_object_iter_key(at));
        TD_TRY(decode(d, json_object_iter_value(at), item, err));
    }
    return TD_OK;
}

static td_status decode(decoder d, const json_t *json, td_value *value, td_error *err)
{
    if (!json || ++d.depth > MAX_DEPTH)
        return td_damaged(err, "a value is missing, or nested too deeply");
    if (json_is_object(json))
        return decode_object(d, (json_t *)json, value, err);
    if (json_is_array(json)) {
        make_room(value, TD_VALUE_LIST, json_array_size(json));
        for (size_t i = 0; i < value->count; i++)
            TD_TRY(decode(d, json_array_get(json, i), &value->items[i], err));
    } else if (json_is_string(json)) {
        value->kind = TD_VALUE_STRING;
        value->string = td_strdup(json_string_value(json));
    } else if (json_is_integer(json)) {
        value->kind = TD_VALUE_INT;
        value->integer = json_integer_value(json);
    } else if (json_is_real(json)) {
        value->kind = TD_VALUE_FLOAT;
        value->real = json_real_value(json);
    } else if (json_is_boolean(json)) {
        value->kind = TD_VALUE_BOOL;
        value->boolean = json_is_true(json);
    }
    return TD_OK;
}

td_status td_manifest_decode(const json_t *json, const td_tensor_codec *codec, td_value *value,
                             td_error *err)
{
    return decode((decoder){codec}, json, value, err);
}
