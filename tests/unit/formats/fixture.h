/* Each test runs in an empty folder of its own, and makes the files that it reads. */
#pragma once

#include "client/formats/print.h"
#include "client/formats/reader.h"
#include "client/formats/writer.h"
#include "common/memory.h"
#include "tests/unit/main.h"

void add_binary_tests(TCase *tests);
void add_csv_tests(TCase *tests);
void add_json_tests(TCase *tests);
void add_literal_tests(TCase *tests);
void add_npz_tests(TCase *tests);
void add_print_tests(TCase *tests);
void add_stream_tests(TCase *tests);
void add_text_tests(TCase *tests);
void add_writer_tests(TCase *tests);

typedef struct blob {
    char bytes[4096];
    size_t size;
} blob;

/* A string literal, which may have NULs, as a pointer and a size. */
#define BYTES(literal) literal, sizeof(literal) - 1

void blob_add(blob *to, const void *bytes, size_t size);
void blob_add_number(blob *to, uint64_t value, size_t size); /* little-endian */
blob blob_of_file(const char *path);
blob blob_gzipped(const blob *plain);
blob npy_blob(int version, const char *descr, const char *order, const char *shape,
              const void *data, size_t size);
blob safetensors_blob(const char *header, const void *data, size_t size);

void save(const char *path, const void *bytes, size_t size);
size_t count_files(const char *folder);

/* A file of one tensor. The caller clears what was read. */
td_status read_array(const char *path, const td_read_options *options, td_array *array,
                     td_error *err);
td_status write_array(const char *path, td_file_type type, const td_array *array, td_error *err);

/* A sequence that is the same on every run. */
uint64_t next_random(uint64_t *state);

/* The caller frees these. An outcome is "DTYPE[SHAPE] VALUES", or "error STATUS: MESSAGE". For a
 * file, it is those of all tensors, as "NAME=OUTCOME; NAME=OUTCOME". */
char *printed(td_print_style style, const td_array *array, const char *device);
char *outcome(td_status status, const td_array *array, const td_error *err);
char *file_outcome(const char *path, const td_read_options *options);

/* Frees `got`. An error matches if it has the same status, and the wanted words somewhere. */
void expect(char *got, const char *wanted);

/* Expects the same from these bytes in a file, in a pipe and gzipped. */
void expect_read(const void *bytes, size_t size, const td_read_options *options,
                 const char *wanted);
void expect_blob(blob file, const char *wanted);
