#include "client/model/import/refusals.h"

#include <string.h>

#include "common/memory.h"
#include "common/text.h"

#define PREFIX "torch.ops."

enum {
    MAX_MESSAGE = TD_ERROR_SIZE - 512 /* leaves room for callers' prefixes */
};

static const char *keep_visible(td_importer *im, const char *text)
{
    TD_AUTO_FREE char *visible = td_text_visible(td_import_text(im, "%s", text), false);
    return td_pool_text(&im->model->pool, visible);
}

static td_unsupported_op *entry_for(td_importer *im, const char *what, const char *reason)
{
    td_unsupported *list = im->unsupported;
    size_t **place =
        (size_t **)td_name_slot(im, &im->refusals, td_import_text(im, "%.150s %s", what, reason));
    if (!*place) {
        *place = td_pool_copy(&im->pool, &list->count, sizeof(list->count));
        list->ops = td_model_grow(im->model, list->ops, list->count, sizeof(*list->ops));
        list->ops[list->count++] =
            (td_unsupported_op){.op = keep_visible(im, what), .reason = keep_visible(im, reason)};
    }
    return &list->ops[**place];
}

void td_refusal_list(td_importer *im, const char *what)
{
    const char *reason = TD_TAKE(im->refusal);
    if (!reason || !td_import_spend(im, 32))
        return;
    what += strncmp(what, PREFIX, strlen(PREFIX)) == 0 ? strlen(PREFIX) : 0;
    td_unsupported_op *op = entry_for(im, what, reason);
    op->count++;
    if (op->module_count == TD_COUNT(op->modules))
        return;
    const char *module = keep_visible(im, im->model->program->modules[im->region.module]);
    for (size_t i = 0; i < op->module_count; i++) {
        if (strcmp(op->modules[i], module) == 0)
            return;
    }
    op->modules[op->module_count++] = module;
}

static void print_op(FILE *out, const td_unsupported_op *op)
{
    fprintf(out, "%s (%s%s", op->op, op->reason, *op->reason ? ", " : "");
    if (op->count > 1)
        fprintf(out, "%zu times, ", op->count);
    for (size_t i = 0; i < op->module_count; i++)
        fprintf(out, "%s%s", i ? ", " : "in ",
                *op->modules[i] ? op->modules[i] : "the model itself");
    fputs(op->module_count == TD_COUNT(op->modules) && op->count > op->module_count ? ", ...)"
                                                                                    : ")",
          out);
}

void td_refusals_report(td_importer *im)
{
    const td_unsupported *list = im->unsupported;
    if (im->status != TD_OK || list->count == 0)
        return;
    TD_AUTO_FREE char *text = NULL;
    size_t size, shown = 0;
    long end = 0;
    FILE *out = td_text_stream(&text, &size);
    for (; shown < list->count; shown++, end = ftell(out)) {
        fputs(shown ? "; " : "", out);
        print_op(out, &list->ops[shown]);
        if (ftell(out) > MAX_MESSAGE)
            break;
    }
    fclose(out);
    im->status = td_fail(
        im->err, TD_UNSUPPORTED, "not supported: %.*s%s", (int)end, text,
        shown < list->count ? td_import_text(im, "; and %zu more", list->count - shown) : "");
}
