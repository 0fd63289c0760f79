#include "client/cli/arguments.h"
#include "common/memory.h"

static td_status run(td_job *job, td_error *err)
{
    const char *worker = td_job_argument(job, 0);
    const char *op = td_job_argument(job, 1);
    TD_CLEANUP(td_args_cleanup) tensord_args *args = tensord_args_new();
    TD_TRY(td_arguments_add(job, args, 2, err));
    return td_job_start(job, worker, op,
                        tensord_call_async(job->session->client, worker, op, args, &job->options));
}

const td_command td_command_call = {
    .name = "call",
    .usage = "WORKER OP ARG...",
    .summary = "run an op and print its results",
    .details = "Ops and their arguments are PyTorch's. An argument is one of:\n"
               "  3  -0.5  nan  true  null  [[1,2],[3,4]]   a literal\n"
               "  mean  float64                             a string or a dtype\n"
               "  w0:weights                                a tensor on any worker\n"
               "  w0:a,w1:b                                 a list of tensors\n"
               "  @data.npy  @-                             a file, or standard input\n"
               "  dim=1                                     any of these, with its keyword",
    .examples = "tensorctl call w0 add '[1,2]' '[10,20]'\n"
                "tensorctl call w0 mean @prices.csv dim=0 --dtype float64\n"
                "tensorctl call w1 matmul w0:a w1:b -o product.npy",
    .least = 2,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(DTYPE) | TD_WITH(DEVICE) | TD_WITH(NO_GRAD) | TD_OUTPUT_FLAGS | TD_TABLE_FLAGS,
    .traits = TD_GIVES_VALUES | TD_USES_CONTEXT | TD_CALLS,
    .run = run,
};
