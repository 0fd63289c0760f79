#include "client/model/prepare.h"

#include <string.h>

#include "client/model/cache.h"
#include "client/model/weights/precision.h"
#include "client/model/weights/uses.h"
#include "common/excerpt.h"
#include "common/memory.h"
#include "common/names.h"

enum {
    PROGRAM_VERSION = 1
};

static td_status check_keys(const Td__Program *program, const char *name, td_error *err)
{
    for (size_t i = 0; i < program->n_weights; i++) {
        for (size_t k = 0; k < program->weights[i]->n_keys; k++) {
            const char *key = program->weights[i]->keys[k];
            TD_AUTO_FREE char *reference = td_format("%s.%s", name, key);
            if (td_name_check(reference, err) != TD_OK)
                return td_error_prefix(err, "the key '%s' cannot name a reference",
                                       td_excerpt_of_name(key).text);
        }
    }
    return TD_OK;
}

typedef struct overlap_check {
    td_model *model;
    const td_weight_use *uses;
    bool warned;
} overlap_check;

/* On the workers each weight has its own memory, so a change to one does not reach the other. */
static td_status check_overlap(void *state, uint32_t a, uint32_t b, td_error *err)
{
    overlap_check *check = state;
    Td__Weight *const *weights = check->model->program->weights;
    const td_weight_use *uses = check->uses;
    if ((uses[a].updated && uses[b].used) || (uses[b].updated && uses[a].used))
        return td_fail(err, TD_UNSUPPORTED,
                       "'%s' and '%s' are different views of the same memory, and a call writes to "
                       "it; make one of them a view in forward()",
                       weights[a]->keys[0], weights[b]->keys[0]);
    bool changes =
        weights[a]->trainable || weights[b]->trainable || uses[a].updated || uses[b].updated;
    if (changes && !check->warned)
        td_model_warn(check->model,
                      "'%s' and '%s' are different views of the same memory; they become separate "
                      "weights, so a change to one leaves the other as it is",
                      weights[a]->keys[0], weights[b]->keys[0]);
    check->warned |= changes;
    return TD_OK;
}

static td_status check_weights(td_prepared *prepared, const char *name, td_error *err)
{
    td_model *model = &prepared->model;
    TD_TRY(check_keys(model->program, name, err));
    TD_AUTO_FREE td_weight_use *uses = td_weight_uses(model);
    return td_archive_overlaps(prepared->archive, model, check_overlap,
                               &(overlap_check){model, uses}, err);
}

static td_status finish_weights(td_prepared *prepared, const td_prepare_options *options,
                                td_error *err)
{
    TD_TRY(td_weights_supply(&prepared->model, prepared->archive, options->weights,
                             options->weights_count, options->without_data, &prepared->files, err));
    if (options->dtype != TD_NO_DTYPE || options->quantized != TD_NO_DTYPE)
        td_model_keep_as(&prepared->model, prepared->archive, options->dtype, options->quantized);
    return TD_OK;
}

td_status td_model_prepare(td_prepared *prepared, const td_prepare_options *options, td_error *err)
{
    if (options->dtype != TD_NO_DTYPE && !td_dtype_is_floating(options->dtype))
        return td_fail(err, TD_INVALID, "parameters are kept in a floating dtype, and %s is none%s",
                       td_dtype_name(options->dtype),
                       td_dtype_has_blocks(options->dtype) ? "; give it as --quantize" : "");
    td_model *model = &prepared->model;
    Td__Program *program = model->program = TD_MODEL_NEW(model, Td__Program, td__program);
    program->version = PROGRAM_VERSION;
    program->seed = options->seed;
    if (options->device && strcmp(options->device, "cpu") != 0)
        program->device = td_pool_text(&model->pool, options->device);

    size_t count = options->exports[1] ? 2 : 1;
    TD_TRY(td_archive_open(model, options->exports, count, &prepared->archive, err));
    td_status status =
        td_model_import(model, prepared->archive, count, &prepared->unsupported, err);
    if (status == TD_OK)
        status = check_weights(prepared, options->name, err);
    else if (status != TD_UNSUPPORTED || prepared->unsupported.count == 0)
        prepared->unsupported.count = 0;
    else
        finish_weights(prepared, options, &(td_error){0});
    if (status != TD_OK)
        return td_error_prefix(err, "%s", options->exports[0]);
    TD_TRY(finish_weights(prepared, options, err));
    return options->cache ? td_model_keep_cache(model, options->cache, err) : TD_OK;
}

void td_prepared_clear(td_prepared *prepared)
{
    td_weight_files_clear(&prepared->files);
    td_archive_free(prepared->archive);
    td_model_clear(&prepared->model);
}
