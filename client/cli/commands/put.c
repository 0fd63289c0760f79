#include "client/cli/arguments.h"
#include "client/formats/literal.h"

static td_status read_bound(td_job *job, const char *word, tensord_input *input, td_error *err)
{
    td_bound bound;
    TD_TRY(td_bindings_get(&job->session->bindings, word, &bound, err));
    const tensord_tensor *tensor = tensord_value_tensor(bound.value);
    if (!tensor)
        return td_fail(err, TD_INVALID, "%s is not a tensor that was downloaded", word);
    *input = (tensord_input){tensor->dtype, tensor->rank, tensor->shape, tensor->data};
    job->options.flags |= TENSORD_COPY_TENSORS;
    return TD_OK;
}

static td_status read_tensor(td_job *job, const char *word, tensord_input *input, td_error *err)
{
    if (td_argument_is_bound(job, word))
        return read_bound(job, word, input, err);
    if (td_literal_classify(word) == TD_LITERAL_NONE)
        return td_upload_file(job, word[0] == '@' ? word + 1 : word, input, err);
    td_array array = {0};
    TD_TRY(td_literal_parse_tensor(word, (td_dtype)job->options.dtype, &array, err));
    *input = td_upload_array(job, &array);
    return TD_OK;
}

static td_status run(td_job *job, td_error *err)
{
    const char *worker = td_job_argument(job, 0);
    tensord_input input;
    TD_TRY(td_job_promise(job, 1, err));
    TD_TRY(read_tensor(job, td_job_argument(job, 1), &input, err));
    return td_job_start(
        job, worker, "put",
        tensord_put_async(job->session->client, worker, &input, &job->options, job->promised));
}

const td_command td_command_put = {
    .name = "put",
    .usage = "WORKER FILE-or-LITERAL",
    .summary = "upload a tensor",
    .details = "The file may be .npy, CSV, TSV, JSON or IDX, gzipped or not, or - for standard\n"
               "input. Its format is told from its content.",
    .examples = "tensorctl put w0 '[1.0,2.0,3.0]' --name x --requires-grad\n"
                "tensorctl put w0 train-images-idx3-ubyte.gz --name images\n"
                "tensorctl put w1 people.csv --columns age,height --dtype float32",
    .least = 2,
    .most = 2,
    .flags = TD_KEEP_FLAGS | TD_WITH(DTYPE) | TD_WITH(DEVICE) | TD_TABLE_FLAGS,
    .traits = TD_GIVES_REFERENCES | TD_USES_CONTEXT,
    .run = run,
};
