#include "client/model/import/guards.h"

#include <string.h>

#include "client/model/import/numbers.h"
#include "client/model/import/refusals.h"
#include "client/model/import/sizes.h"
#include "client/model/import/variables.h"
#include "common/memory.h"

typedef struct guarded_inputs {
    td_term parameters, leaves;
} guarded_inputs;

/* What a guard calls L[name]. The items of *name are the parameters name_0, name_1 and so on, and
 * those of **name are parameters in their own right. */
static td_term local(td_importer *im, const guarded_inputs *inputs, const char *name)
{
    td_term all = inputs->parameters, items = td_term_list(im, all.count);
    size_t count = 0;
    for (size_t i = 0; i < items.count; i++) {
        if (strcmp(all.items[i].key, name) == 0)
            return all.items[i];
        size_t length = strlen(name);
        if (strncmp(all.items[i].key, name, length) == 0 &&
            strcmp(all.items[i].key + length, td_import_text(im, "_%zu", count)) == 0)
            items.items[count++] = all.items[i];
    }
    items.count = count;
    if (count > 0)
        return items;
    all.kind = TD_TERM_LIST;
    return strcmp(name, "flat_args") == 0 ? inputs->leaves : all;
}

/* The export's own expressions serve, since the inputs' sizes have been held to them. */
static td_term exported_sizes(td_importer *im, const td_json_item *sizes)
{
    if (!td_json_is(sizes, TD_JSON_LIST))
        return td_size_evaluate(im, sizes);
    td_term list = td_term_list(im, sizes->count);
    const td_json_item *size = sizes->first;
    for (size_t d = 0; d < list.count; d++, size = size->next)
        list.items[d] = td_size_evaluate(im, size);
    return list;
}

static bool call_method(td_environment *env, const char *name, td_term *args, size_t count,
                        size_t wanted, td_term *result)
{
    (void)wanted;
    if (count != 1)
        return false;
    if (strcmp(name, "L") == 0 && args[0].kind == TD_TERM_TEXT) {
        *result = local(env->im, env->state, args[0].text);
        return true;
    }
    const char *member = strcmp(name, ".size") == 0             ? "sizes"
                         : strcmp(name, ".stride") == 0         ? "strides"
                         : strcmp(name, ".storage_offset") == 0 ? "storage_offset"
                                                                : NULL;
    if (!member || !args[0].variable || !args[0].variable->meta)
        return false;
    *result = exported_sizes(env->im, td_json_member(args[0].variable->meta, member));
    return true;
}

static td_term evaluate_guard(td_importer *im, const td_json_item *guard, guarded_inputs *inputs)
{
    td_environment env = {.im = im, .call = call_method, .state = inputs};
    return td_evaluate(&env, guard->kind == TD_JSON_TEXT ? td_syntax_parse(im, guard->text) : NULL,
                       1);
}

/* With x for L['x']. */
static const char *plain_text(td_importer *im, const td_json_item *guard)
{
    const char *given = guard->kind == TD_JSON_TEXT ? guard->text : "";
    char *text = td_pool_copy(&im->pool, given, strlen(given) + 1);
    char *out = text;
    for (const char *at = text; *at;) {
        size_t length = strncmp(at, "L['", 3) == 0 ? strcspn(at + 3, "'") : 0;
        if (length && strncmp(at + 3 + length, "']", 2) == 0) {
            out = (char *)memmove(out, at + 3, length) + length;
            at += length + 5;
        } else {
            *out++ = *at++;
        }
    }
    *out = '\0';
    return text;
}

static bool fails_at(td_importer *im, const td_json_item *guard, guarded_inputs *inputs,
                     td_size_symbol *symbol, int64_t size)
{
    symbol->term = TD_INT_TERM(size);
    td_term holds = evaluate_guard(im, guard, inputs);
    symbol->term = TD_INT_TERM(symbol->example);
    im->refusal = NULL;
    return holds.kind == TD_TERM_BOOL && !holds.integer;
}

/* Tries each symbol at 1 and 2, with the others at their examples. */
static void raise_least_sizes(td_importer *im, const td_json_item *guards, guarded_inputs *inputs)
{
    td_term terms[TD_COUNT(im->numbered)];
    for (size_t i = 0; i < im->numbered_count; i++) {
        terms[i] = im->numbered[i]->term;
        im->numbered[i]->term = TD_INT_TERM(im->numbered[i]->example);
    }
    for (size_t i = 0; i < im->numbered_count; i++) {
        TD_JSON_EACH(guard, guards)
        {
            if (im->graph->least[i] < 2 && fails_at(im, guard, inputs, im->numbered[i], 1) &&
                !fails_at(im, guard, inputs, im->numbered[i], 2))
                im->graph->least[i] = 2;
        }
    }
    for (size_t i = 0; i < im->numbered_count; i++)
        im->numbered[i]->term = terms[i];
}

void td_guards_require(td_importer *im, const td_json_item *guards, td_term parameters,
                       td_term leaves)
{
    guarded_inputs inputs = {parameters, leaves};
    for (const td_json_item *guard = td_json_first(guards); guard && td_import_spend(im, 1);
         guard = guard->next) {
        const char *text = plain_text(im, guard);
        td_term holds = evaluate_guard(im, guard, &inputs);
        if (holds.kind != TD_TERM_BOOL && (holds.kind != TD_TERM_VALUE || td_term_shape(im, holds)))
            td_import_refuse(im, "it is not a condition");
        td_emit_require(
            im,
            TD_TERMS(holds, TD_TEXT_TERM(td_import_text(im, "the inputs must satisfy %s", text))));
        td_refusal_list(im, td_import_text(im, "the guard %s", text));
    }
    if (im->status == TD_OK)
        raise_least_sizes(im, guards, &inputs);
}
