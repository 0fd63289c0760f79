#include "client/cli/upload.h"

#include <string.h>

#include "client/cli/job.h"
#include "common/memory.h"

enum {
    /* Up to this size a file is read at once, so that a batch holds few files open. */
    SMALL_FILE_BYTES = 1 << 20
};

struct td_job_upload {
    td_array array; /* without data when there is a reader */
    td_reader *reader;
    td_job_upload *next;
};

static td_job_upload *add(td_job *job)
{
    td_job_upload *upload = TD_NEW(td_job_upload);
    upload->next = job->uploads;
    job->uploads = upload;
    return upload;
}

static tensord_input describe(const td_array_info *info, const void *data)
{
    return (tensord_input){.dtype = (tensord_dtype)info->dtype,
                           .rank = info->rank,
                           .shape = info->shape,
                           .data = data};
}

tensord_input td_upload_array(td_job *job, td_array *array)
{
    td_job_upload *upload = add(job);
    upload->array = *array;
    *array = (td_array){0};
    return describe(&upload->array.info, upload->array.data);
}

static tensord_status on_read(void *user, void *buffer, size_t size, tensord_error *error)
{
    td_error err;
    return td_error_export(td_reader_read(user, buffer, size, &err), &err, error);
}

tensord_input td_upload_stream(td_reader *reader, const td_array_info *info)
{
    tensord_input input = describe(info, NULL);
    input.read = on_read;
    input.user = reader;
    return input;
}

td_status td_upload_prepare(td_job *job, const char *path, td_read_options *options, td_error *err)
{
    *options = (td_read_options){
        .dtype = (td_dtype)job->options.dtype,
        .columns = td_job_flag(job, TD_FLAG_COLUMNS),
        .delimiter = td_job_flag(job, TD_FLAG_DELIMITER),
        .decimal = td_job_flag(job, TD_FLAG_DECIMAL),
        .skip_lines = td_job_flag(job, TD_FLAG_SKIP_LINES),
        .skip_footer = td_job_flag(job, TD_FLAG_SKIP_FOOTER),
        .empty_rows = td_job_flag(job, TD_FLAG_EMPTY_ROWS),
        .hash_rows = td_job_flag(job, TD_FLAG_HASH_ROWS),
    };
    if (td_job_flag(job, TD_FLAG_HEADER) && td_job_flag(job, TD_FLAG_NO_HEADER))
        return td_fail(err, TD_INVALID, "--header and --no-header contradict each other");
    if (td_job_flag(job, TD_FLAG_HEADER))
        options->header = TD_HEADER_PRESENT;
    if (td_job_flag(job, TD_FLAG_NO_HEADER))
        options->header = TD_HEADER_ABSENT;
    if (!*path)
        return td_fail(err, TD_INVALID, "the file's name is empty");
    if (strcmp(path, "-") == 0) {
        if (job->session->input_taken)
            return td_fail(err, TD_INVALID,
                           "standard input is already taken, by the batch or by another argument");
        job->session->input_taken = true;
    }
    return TD_OK;
}

td_status td_upload_file(td_job *job, const char *path, tensord_input *input, td_error *err)
{
    td_job_upload *upload = add(job);
    td_array *array = &upload->array;
    td_read_options options;
    TD_TRY(td_upload_prepare(job, path, &options, err));
    TD_TRY(td_reader_open(path, &options, &upload->reader, err));
    if (td_reader_count(upload->reader) != 1)
        return td_fail(err, TD_INVALID,
                       "%s: holds %zu tensors, not one; 'tensorctl load' uploads them by name",
                       path, td_reader_count(upload->reader));
    TD_TRY(td_reader_select(upload->reader, 0, &array->info, err));
    if (array->info.bytes > SMALL_FILE_BYTES) {
        *input = td_upload_stream(upload->reader, &array->info);
        return TD_OK;
    }
    array->data = td_allocate(array->info.bytes, 1);
    TD_TRY(td_reader_read(upload->reader, array->data, array->info.bytes, err));
    TD_TRY(td_reader_finish(upload->reader, err));
    td_reader_free(TD_TAKE(upload->reader));
    array->info.name = NULL;
    *input = describe(&array->info, array->data);
    return TD_OK;
}

uint64_t td_uploads_size(const td_job_upload *uploads)
{
    uint64_t bytes = 0;
    for (; uploads; uploads = uploads->next)
        bytes += uploads->array.info.bytes;
    return bytes;
}

void td_uploads_free(td_job_upload *uploads)
{
    while (uploads) {
        td_job_upload *next = uploads->next;
        td_array_clear(&uploads->array);
        td_reader_free(uploads->reader);
        free(uploads);
        uploads = next;
    }
}
