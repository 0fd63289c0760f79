/* Tensors on their way to a worker, from literals and files. The job owns them. */
#pragma once

#include <tensord.h>

#include "client/cli/command.h"
#include "client/formats/reader.h"

typedef struct td_job_upload td_job_upload;

/* Takes the array. */
tensord_input td_upload_array(td_job *job, td_array *array);

/* A file of one tensor, or "-". A large one is read as it is sent. */
td_status td_upload_file(td_job *job, const char *path, tensord_input *input, td_error *err);

/* Gives the job's options for reading `path`, and claims standard input if that is "-". */
td_status td_upload_prepare(td_job *job, const char *path, td_read_options *options, td_error *err);

/* The tensor that the reader has selected. It borrows both arguments. */
tensord_input td_upload_stream(td_reader *reader, const td_array_info *info);

/* The bytes of all in the list. */
uint64_t td_uploads_size(const td_job_upload *uploads);
void td_uploads_free(td_job_upload *uploads);
