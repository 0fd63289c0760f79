/* What the reader shares with the code for each format. That code only finds a tensor's bytes and
 * says how they are stored; reader.c reorders and converts them. */
#pragma once

#include "client/formats/float8.h"
#include "client/formats/input.h"
#include "client/formats/reader.h"

typedef struct td_stored {
    td_array_info info;
    bool is_unsigned; /* of the width of `info.dtype`, which is signed */
    td_float8 float8; /* and then `info.dtype` is uint8 */
    bool big_endian;
    bool column_major;
} td_stored;

/* A tensor that has a name. */
typedef struct td_entry {
    char *name;
    uint64_t offset, size; /* of its bytes */
    uint64_t description;  /* where the format has more to say about it */
} td_entry;

typedef struct td_source {
    td_input *input;
    uint64_t end; /* the position at which `input` must end */
    char *text;   /* all of a text file, decoded; or a header that a format wants kept */
    td_region region;

    /* What text is parsed as; see td_values. */
    td_dtype dtype, float_dtype;

    bool named;
    td_entry *entries;
    size_t count, capacity;

    /* The selected tensor. Its bytes are all of `member` or, without one, next in `input`. */
    td_stored stored;
    td_input *member;
} td_source;

typedef struct td_decoder {
    /* Sets `named` and lists the entries, or selects the only tensor. */
    td_status (*open)(td_source *source, const td_read_options *options, td_error *err);
    /* Sets `stored`, and `member` unless the bytes are at the entry's offset in `input`. It takes
     * nothing from `input`, so entries may be selected in any order, and again. */
    td_status (*select)(td_source *source, const td_entry *entry, td_error *err);
} td_decoder;

extern const td_decoder td_npy_decoder, td_npz_decoder, td_safetensors_decoder, td_csv_decoder,
    td_json_decoder, td_idx_decoder;

/* Works out `info->bytes` from a header's shape. No real tensor's size overflows, so that is
 * TD_INVALID here. */
td_status td_source_measure(td_array_info *info, td_error *err);

/* Copies the name. */
td_status td_source_add(td_source *source, const char *name, td_entry entry, td_error *err);

/* Puts the entries in the order of their bytes. */
void td_source_sort(td_source *source);

/* Says that the file ends `size` bytes from here, and checks that if it can. */
td_status td_source_ends_in(td_source *source, uint64_t size, td_error *err);

/* Selects an array in memory, and takes its data. */
void td_source_take_array(td_source *source, td_array *array);

void td_source_clear(td_source *source);
