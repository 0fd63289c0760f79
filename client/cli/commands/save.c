#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/listing.h"
#include "client/cli/naming.h"
#include "client/cli/output.h"
#include "client/cli/words.h"
#include "common/memory.h"
#include "common/names.h"

/* A file's header comes first, so every tensor is described before any is fetched. */
typedef struct saving {
    td_job *job;
    td_array_info *infos; /* one for each of the job's references; their names are ours */
    size_t capacity;
    size_t count;
    td_writer *writer;
    size_t current;
    const char *pattern;
} saving;

static void saving_clear(saving *save)
{
    td_writer_free(save->writer);
    for (size_t i = 0; i < save->count; i++)
        free((char *)save->infos[i].name);
    free(save->infos);
}

/* Goes with the job's last reference. */
static void add(saving *save, const char *name)
{
    TD_RESERVE(save->infos, save->capacity, save->count + 1);
    save->infos[save->count++] = (td_array_info){.name = td_name_rewrite(save->job, name)};
}

static void add_if_matching(void *user, const char *worker, const tensord_value *item)
{
    saving *save = user;
    const char *key = td_field_text(item, "key");
    if (td_key_is_id(key) || !td_name_matches(save->pattern, key))
        return;
    TD_AUTO_FREE char *text = td_format("%s:%s", worker, key);
    tensord_ref *ref = NULL;
    if (tensord_ref_parse(save->job->session->client, text, &ref, NULL) != TENSORD_OK)
        return;
    td_job_hold(save->job, ref);
    add(save, key);
}

static td_status add_matches(saving *save, const char *word, td_error *err)
{
    int length = (int)strcspn(word, ":");
    TD_AUTO_FREE char *worker = td_format("%.*s", length, word);
    size_t before = save->count;
    save->pattern = word + length + 1;
    TD_TRY(td_listing_walk(save->job, &td_reference_lister, worker, add_if_matching, save, err));
    if (save->count == before)
        return td_fail(err, TD_NOT_FOUND, "%s: no name matches '%s'", worker, save->pattern);
    return TD_OK;
}

/* REF, NAME=REF or WORKER:GLOB. */
static td_status add_item(saving *save, const char *word, td_error *err)
{
    const char *equals = strrchr(word, '=');
    const char *colon = strchr(word, ':');
    if (!equals && colon && strpbrk(colon, "*?["))
        return add_matches(save, word, err);
    tensord_ref *ref = NULL;
    TD_TRY(td_argument_reference(save->job, equals ? equals + 1 : word, &ref, err));
    TD_AUTO_FREE char *given = equals ? td_format("%.*s", (int)(equals - word), word) : NULL;
    const char *key = tensord_ref_key(ref);
    if (td_key_is_id(key) && td_argument_is_bound(save->job, word))
        key = word + 1;
    add(save, given ? given : key);
    return TD_OK;
}

/* Describes a tensor that the worker is still computing, and stops before its bytes. */
static tensord_status on_probe(void *user, const tensord_value *result,
                               const tensord_tensor *const *tensors, size_t count,
                               tensord_error *error)
{
    td_array_info *info = user;
    const char *name = info->name;
    *info = td_tensor_info(tensors[0]);
    info->name = name;
    td_error err;
    return td_error_export(td_fail(&err, TD_FAILED, "only its shape was needed"), &err, error);
}

static tensord_status on_write(void *user, const void *bytes, size_t size, tensord_error *error)
{
    td_error err;
    return td_error_export(td_writer_write(((saving *)user)->writer, bytes, size, &err), &err,
                           error);
}

static td_status describe(td_job *job, tensord_ref *ref, td_array_info *info, td_error *err)
{
    TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
    TD_TRY(td_listing_describe(job, ref, &page, err));
    const tensord_value *item = td_listing_first(page);
    const tensord_value *shape = tensord_value_find(item, "shape");
    info->dtype = td_dtype_find(td_field_text(item, "dtype"));
    info->rank = TD_MIN(tensord_value_count(shape), TD_MAX_RANK);
    for (size_t i = 0; i < info->rank; i++)
        info->shape[i] = tensord_value_integer(tensord_value_item(shape, i));
    if (info->dtype != TD_NO_DTYPE)
        return td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err);

    tensord_options options = td_job_plain_options(job);
    options.user = info;
    options.sink_begin = on_probe;
    options.sink_write = on_write;
    tensord_future *future = tensord_fetch_async(job->session->client, &ref, 1, &options);
    td_status status = td_session_finish(job->session, future, NULL, err);
    if (info->dtype != TD_NO_DTYPE)
        return TD_OK;
    TD_TRY(status);
    return td_fail(err, TD_INVALID, "%s is not a tensor", tensord_ref_text(ref));
}

static tensord_status on_begin(void *user, const tensord_value *result,
                               const tensord_tensor *const *tensors, size_t count,
                               tensord_error *error)
{
    const saving *save = user;
    const td_array_info *promised = &save->infos[save->current];
    td_array_info info = td_tensor_info(tensors[0]);
    if (count == 1 && info.dtype == promised->dtype && info.rank == promised->rank &&
        memcmp(info.shape, promised->shape, info.rank * sizeof *info.shape) == 0)
        return TENSORD_OK;
    td_error err;
    return td_error_export(td_fail(&err, TD_FAILED, "%s changed its dtype or shape meanwhile",
                                   tensord_ref_text(save->job->refs[save->current])),
                           &err, error);
}

static void on_progress(void *user, bool receiving, uint64_t bytes, uint64_t total)
{
    td_progress_show(&((saving *)user)->job->progress, receiving, bytes, total);
}

static td_status download(saving *save, td_error *err)
{
    td_job *job = save->job;
    tensord_options options = td_job_plain_options(job);
    options.user = save;
    options.sink_begin = on_begin;
    options.sink_write = on_write;
    options.progress = on_progress;
    for (; save->current < save->count; save->current++) {
        tensord_future *future =
            tensord_fetch_async(job->session->client, &job->refs[save->current], 1, &options);
        TD_TRY(td_session_finish(job->session, future, NULL, err));
        job->progress.before += save->infos[save->current].bytes;
    }
    return td_writer_commit(save->writer, err);
}

static td_status run(td_job *job, td_error *err)
{
    const char *path = td_job_flag(job, TD_FLAG_OUTPUT);
    size_t first = path ? 0 : 1;
    if (job->line.count == first)
        return td_fail(err, TD_INVALID, "too few arguments; usage: tensorctl save %s",
                       job->line.command->usage);
    td_destination *file = &job->destination;
    TD_TRY(td_destination_init(file, path ? path : td_job_argument(job, 0),
                               td_job_flag(job, TD_FLAG_FORMAT), err));
    TD_CLEANUP(saving_clear) saving save = {.job = job};
    for (size_t i = first; i < job->line.count; i++) {
        size_t count = 0;
        TD_AUTO_FREE char **items = td_split_commas(td_job_argument(job, i), true, &count);
        for (size_t k = 0; k < count; k++)
            TD_TRY(add_item(&save, items[k], err));
    }
    for (size_t i = 0; i < save.count; i++) {
        TD_TRY(describe(job, job->refs[i], &save.infos[i], err));
        job->progress.whole += save.infos[i].bytes;
    }
    TD_TRY(td_writer_open(file->path, file->type, save.infos, save.count, &save.writer, err));
    return download(&save, err);
}

const td_command td_command_save = {
    .name = "save",
    .usage = "FILE [NAME=]REF...",
    .summary = "write references into one file",
    .details = "Each tensor keeps its name, unless NAME gives another. WORKER:GLOB stands for\n"
               "all names that match. The file, which may also be given with -o, is replaced\n"
               "only once it is complete.",
    .examples = "tensorctl save model.safetensors w0:weight1 w0:bias1 'w1:*2'\n"
                "tensorctl save results.npz logits=\"$z\" labels=w1:labels",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .flags = TD_OUTPUT_FLAGS | TD_WITH(PREFIX) | TD_WITH(STRIP_PREFIX),
    .traits = TD_RUNS_ALONE,
    .run = run,
};
