/* A tensor is a number, nested lists, or an object with "data" and a "dtype" or a "shape". A file
 * is one tensor, or an object of them by name. */
#include <string.h>

#include "client/formats/literal.h"
#include "client/formats/sink.h"
#include "client/formats/source.h"
#include "common/memory.h"

/* Where the values of an object's members start. */
typedef struct description {
    const char *data, *dtype, *shape;
    bool has_others;
} description;

static td_status note_field(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    description *found = state;
    char first = td_scan_peek(scanner);
    if (strcmp(key, "data") == 0 && first != '{' && !found->data)
        found->data = scanner->at;
    else if (strcmp(key, "dtype") == 0 && (first == '"' || first == '\''))
        found->dtype = scanner->at;
    else if (strcmp(key, "shape") == 0 && first == '[')
        found->shape = scanner->at;
    else if (strcmp(key, "data") == 0 && found->data)
        return td_scan_expected(scanner, "\"data\" only once", err);
    else
        found->has_others |= strcmp(key, "device") != 0;
    return td_scan_skip(scanner, err);
}

static bool describes_tensor(const description *found)
{
    return found->data && (found->dtype || (found->shape && !found->has_others));
}

static td_scanner scanner_at(const td_source *source, const char *at)
{
    return (td_scanner){source->text, at, .file = true};
}

static td_status read_dtype(td_scanner scanner, td_dtype *dtype, td_error *err)
{
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(td_scan_string(&scanner, &name, err));
    *dtype = td_dtype_find(name);
    if (*dtype == TD_NO_DTYPE)
        return td_fail(err, TD_UNSUPPORTED, "there is no dtype '%s'",
                       td_excerpt_of_name(name).text);
    return TD_OK;
}

/* Lists cannot show all of an empty shape, and some writers flatten them. */
static td_status apply_shape(td_scanner scanner, td_array_info *info, td_error *err)
{
    td_array_info stated = {.dtype = info->dtype};
    TD_TRY(td_scan_sizes(&scanner, stated.shape, &stated.rank, err));
    TD_TRY(td_source_measure(&stated, err));
    bool same = stated.rank == info->rank &&
                memcmp(stated.shape, info->shape, info->rank * sizeof *info->shape) == 0;
    if (stated.bytes != info->bytes || !(same || info->rank == 1 || info->bytes == 0))
        return td_fail(err, TD_INVALID, "\"shape\" is %s, but the data has shape %s",
                       td_shape_text(stated.rank, stated.shape).text,
                       td_shape_text(info->rank, info->shape).text);
    *info = stated;
    return TD_OK;
}

static td_status select_described(td_source *source, const description *found, td_error *err)
{
    td_dtype dtype = source->dtype;
    if (found->dtype)
        TD_TRY(read_dtype(scanner_at(source, found->dtype), &dtype, err));
    TD_CLEANUP(td_array_clear) td_array array = {0};
    td_scanner data = scanner_at(source, found->data);
    TD_TRY(td_scan_array(&data, dtype, source->float_dtype, &array, err));
    if (found->shape)
        TD_TRY(apply_shape(scanner_at(source, found->shape), &array.info, err));
    td_source_take_array(source, &array);
    return TD_OK;
}

static td_status select_lists(td_source *source, td_scanner *scanner, td_error *err)
{
    td_array array;
    TD_TRY(td_scan_array(scanner, source->dtype, source->float_dtype, &array, err));
    td_source_take_array(source, &array);
    return TD_OK;
}

static td_status select_member(td_source *source, const td_entry *entry, td_error *err)
{
    td_scanner scanner = scanner_at(source, source->text + entry->description);
    if (td_scan_peek(&scanner) != '{')
        return select_lists(source, &scanner, err);
    description found = {0};
    TD_TRY(td_scan_object(&scanner, note_field, &found, err));
    if (!describes_tensor(&found))
        return td_fail(err, TD_INVALID, "this object lacks \"data\" with a \"dtype\" or \"shape\"");
    return select_described(source, &found, err);
}

static td_status add_member(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    td_entry entry = {.description = (uint64_t)(scanner->at - scanner->start)};
    TD_TRY(td_source_add(state, key, entry, err));
    return td_scan_skip(scanner, err);
}

static td_status open_json(td_source *source, const td_read_options *options, td_error *err)
{
    td_scanner scanner = scanner_at(source, source->text);
    if (td_scan_peek(&scanner) != '{') {
        TD_TRY(select_lists(source, &scanner, err));
        return td_scan_end(&scanner, err);
    }
    td_scanner again = scanner;
    description found = {0};
    TD_TRY(td_scan_object(&scanner, note_field, &found, err));
    TD_TRY(td_scan_end(&scanner, err));
    if (describes_tensor(&found))
        return select_described(source, &found, err);
    source->named = true;
    return td_scan_object(&again, add_member, source, err);
}

const td_decoder td_json_decoder = {.open = open_json, .select = select_member};

static void begin_tensor(td_sink *sink)
{
    const td_array_info *info = &sink->tensors[sink->index];
    if (info->name) {
        fputs(sink->index > 0 ? ",\n  " : "{\n  ", sink->out);
        td_print_json_string(sink->out, info->name);
        fputs(": ", sink->out);
    }
    sink->printer =
        td_printer_new(sink->out, info->name ? TD_PRINT_JSON : TD_PRINT_PLAIN, info, NULL);
}

static void end_file(td_sink *sink)
{
    if (sink->count == 0)
        fputs("{}\n", sink->out);
    else
        fputs(sink->tensors[0].name ? "\n}\n" : "\n", sink->out);
}

const td_encoder td_json_encoder = {.begin_tensor = begin_tensor, .end_file = end_file};
