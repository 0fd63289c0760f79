#include "client/cli/arguments.h"

#include <string.h>
#include <unistd.h>

#include "client/cli/words.h"
#include "client/formats/literal.h"
#include "client/formats/number.h"
#include "common/memory.h"
#include "common/names.h"

static const char reference_prefix[] = "ref:";

const char *td_keyword_value(const char *word)
{
    size_t length = td_identifier_length(word);
    return length > 0 && word[length] == '=' ? word + length + 1 : NULL;
}

char *td_keyword_name(const char *word)
{
    return td_keyword_value(word) ? td_format("%.*s", (int)strcspn(word, "="), word) : NULL;
}

bool td_argument_is_bound(const td_job *job, const char *word)
{
    return job->session->in_batch && word[0] == '%' && td_identifier_length(word + 1) > 0;
}

/* The word after "ref:", or NULL. A worker may itself be called "ref". */
static const char *after_reference_prefix(const td_job *job, const char *word)
{
    if (strncmp(word, reference_prefix, sizeof reference_prefix - 1) != 0)
        return NULL;
    word += sizeof reference_prefix - 1;
    return strchr(word, ':') || td_argument_is_bound(job, word) ? word : NULL;
}

/* A mistyped worker is to get a suggestion, so anything of the form counts, except a device. */
static bool is_reference(const td_job *job, const char *word)
{
    size_t length = strcspn(word, ":");
    if (!word[length] || length >= TD_WORKER_SIZE)
        return false;
    char worker[TD_WORKER_SIZE];
    snprintf(worker, sizeof worker, "%.*s", (int)length, word);
    if (tensord_worker_find(job->session->client, worker, NULL, NULL) == TENSORD_OK)
        return true;
    td_error ignored;
    const char *key = NULL;
    return strcmp(worker, "cuda") != 0 && strcmp(worker, "cpu") != 0 &&
           td_reference_split(word, worker, &key, &ignored) == TD_OK;
}

td_status td_argument_reference(td_job *job, const char *word, tensord_ref **ref, td_error *err)
{
    if (td_argument_is_bound(job, word)) {
        td_bound bound;
        TD_TRY(td_bindings_get(&job->session->bindings, word, &bound, err));
        if (!bound.ref)
            return td_fail(err, TD_INVALID,
                           "%s is a value, not a reference: bind it with remote or put", word);
        *ref = tensord_ref_retain(bound.ref);
    } else {
        tensord_error error;
        TD_TRY(td_error_import(tensord_ref_parse(job->session->client, word, ref, &error), &error,
                               err));
    }
    td_job_hold(job, *ref);
    return TD_OK;
}

td_status td_arguments_references(td_job *job, size_t first, bool keywords, td_error *err)
{
    for (size_t i = first; i < job->line.count; i++) {
        if (keywords && td_keyword_value(job->line.arguments[i]))
            continue;
        size_t count = 0;
        TD_AUTO_FREE char **items = td_split_commas(job->line.arguments[i], false, &count);
        for (size_t k = 0; k < count; k++) {
            tensord_ref *ref = NULL;
            TD_TRY(td_argument_reference(job, items[k], &ref, err));
        }
    }
    if (job->ref_count == 0)
        return td_fail(err, TD_INVALID, "no reference given; usage: tensorctl %s %s",
                       job->line.command->name, job->line.command->usage);
    return TD_OK;
}

td_status td_argument_text(const td_job *job, const char *word, const char **text, td_error *err)
{
    *text = word;
    if (!td_argument_is_bound(job, word))
        return TD_OK;
    td_bound bound;
    TD_TRY(td_bindings_get(&job->session->bindings, word, &bound, err));
    *text = tensord_value_text(bound.value);
    return *text ? TD_OK : td_fail(err, TD_INVALID, "%s is not an id", word);
}

static td_status bound_number(const td_job *job, const char *word, double *number, td_error *err)
{
    td_bound bound;
    TD_TRY(td_bindings_get(&job->session->bindings, word, &bound, err));
    tensord_kind kind = tensord_value_kind(bound.value);
    if (kind == TENSORD_KIND_REAL || kind == TENSORD_KIND_INTEGER) {
        *number = tensord_value_real(bound.value);
        return TD_OK;
    }
    const tensord_tensor *tensor = tensord_value_tensor(bound.value);
    if (!tensor || tensor->rank > 0)
        return td_fail(err, TD_INVALID, "%s is not a number", word);
    *number = td_number_load((td_dtype)tensor->dtype, tensor->data).real;
    return TD_OK;
}

td_status td_argument_number(const td_job *job, const char *word, double *number, td_error *err)
{
    if (td_argument_is_bound(job, word))
        return bound_number(job, word, number, err);
    if (td_literal_classify(word) != TD_LITERAL_SCALAR)
        return td_fail(err, TD_INVALID, "'%.100s' is not a number", word);
    TD_CLEANUP(td_array_clear) td_array array = {0};
    TD_TRY(td_literal_parse(word, TD_FLOAT64, &array, err));
    *number = *(const double *)array.data;
    return TD_OK;
}

static td_status add_literal(td_job *job, tensord_args *args, const char *key, const char *word,
                             td_error *err)
{
    TD_CLEANUP(td_array_clear) td_array array = {0};
    td_status status = td_literal_parse(word, TD_NO_DTYPE, &array, err);
    /* An integer past int64 is fine if it is to become a float. */
    if (status != TD_OK && td_dtype_is_floating((td_dtype)job->options.dtype))
        status = td_literal_parse(word, TD_FLOAT64, &array, err);
    TD_TRY(status);
    if (array.info.rank > 0) {
        tensord_input numbers = td_upload_array(job, &array);
        tensord_args_literal(args, key, &numbers);
    } else if (array.info.dtype == TD_BOOL) {
        tensord_args_boolean(args, key, *(const uint8_t *)array.data);
    } else if (array.info.dtype == TD_INT64) {
        tensord_args_integer(args, key, *(const int64_t *)array.data);
    } else {
        tensord_args_real(args, key, *(const double *)array.data);
    }
    return TD_OK;
}

static td_status add_bound(td_job *job, tensord_args *args, const char *key, const char *word,
                           td_error *err)
{
    td_bound bound;
    TD_TRY(td_bindings_get(&job->session->bindings, word, &bound, err));
    if (bound.ref) {
        tensord_args_stored(args, key, bound.ref);
    } else {
        /* A later line may bind the name again while this request is on its way. */
        job->options.flags |= TENSORD_COPY_TENSORS;
        tensord_args_value(args, key, bound.value);
    }
    return TD_OK;
}

static bool is_quoted_string(const char *word)
{
    size_t length = strlen(word);
    return length >= 2 && word[0] == '"' && word[length - 1] == '"';
}

static td_status add_item(td_job *job, tensord_args *args, const char *key, const char *word,
                          td_error *err)
{
    td_literal_kind literal = td_literal_classify(word);
    const char *itself = after_reference_prefix(job, word);
    tensord_ref *ref = NULL;
    if (literal == TD_LITERAL_NULL) {
        tensord_args_null(args, key);
    } else if (literal != TD_LITERAL_NONE) {
        return add_literal(job, args, key, word, err);
    } else if (td_argument_is_bound(job, word)) {
        return add_bound(job, args, key, word, err);
    } else if (word[0] == '@') {
        tensord_input tensor;
        TD_TRY(td_upload_file(job, word + 1, &tensor, err));
        tensord_args_tensor(args, key, &tensor);
    } else if (itself) {
        TD_TRY(td_argument_reference(job, itself, &ref, err));
        tensord_args_reference(args, key, ref);
    } else if (is_reference(job, word)) {
        TD_TRY(td_argument_reference(job, word, &ref, err));
        tensord_args_stored(args, key, ref);
    } else if (is_quoted_string(word)) {
        TD_AUTO_FREE char *text = td_strdup(word + 1);
        text[strlen(text) - 1] = '\0';
        tensord_args_text(args, key, text);
    } else {
        tensord_args_text(args, key, word);
    }
    return TD_OK;
}

static bool names_value(const td_job *job, const char *word)
{
    return td_argument_is_bound(job, word) || after_reference_prefix(job, word) ||
           is_reference(job, word);
}

/* Strings such as einsum's have commas too, and so may a file's name. */
static bool starts_list(const td_job *job, const char *word, const char *first)
{
    if (first[0] == '@')
        return word[0] != '@' || access(word + 1, F_OK) != 0;
    return first[0] == '[' || names_value(job, first);
}

static char *trim(char *text)
{
    text += strspn(text, " ");
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' ';)
        text[--length] = '\0';
    return text;
}

/* The items of a list as Python writes it: (2, 2), [w0:a, w1:b] or [None, 7]. Gives NULL for any
 * other word, and for numbers alone in square brackets, which are a literal. */
static char **python_items(const td_job *job, const char *word, size_t *count)
{
    size_t length = strlen(word);
    bool tuple = word[0] == '(' && word[length - 1] == ')' && strchr(word, ',');
    if (!tuple && (word[0] != '[' || word[length - 1] != ']' || strchr(word + 1, '[')))
        return NULL;
    TD_AUTO_FREE char *inside = td_strdup(word + 1);
    inside[length - 2] = '\0';
    TD_AUTO_FREE char **items = td_split_commas(inside, false, count);
    *count -= *count > 1 && !*trim(items[*count - 1]);
    size_t numbers = 0;
    for (size_t i = 0; i < *count; i++) {
        const char *item = items[i] = trim(items[i]);
        td_literal_kind kind = td_literal_classify(item);
        numbers += kind == TD_LITERAL_SCALAR;
        if (kind != TD_LITERAL_SCALAR && kind != TD_LITERAL_NULL && item[0] != '@' &&
            !names_value(job, item))
            return NULL;
    }
    return tuple || numbers < *count ? TD_TAKE(items) : NULL;
}

/* The items of a,b,c, or NULL if the word is not such a list. */
static char **bare_items(const td_job *job, const char *word, size_t *count)
{
    TD_AUTO_FREE char **items = strchr(word, ',') ? td_split_commas(word, true, count) : NULL;
    if (!items || *count < 2)
        return NULL;
    size_t first = 0;
    while (first + 1 < *count && td_literal_classify(items[first]) == TD_LITERAL_NULL)
        first++;
    return starts_list(job, word, items[first]) ? TD_TAKE(items) : NULL;
}

td_status td_argument_add(td_job *job, tensord_args *args, const char *key, const char *word,
                          td_error *err)
{
    size_t count = 0;
    TD_AUTO_FREE char **items = python_items(job, word, &count);
    if (!items)
        items = bare_items(job, word, &count);
    if (!items)
        return add_item(job, args, key, word, err);
    tensord_args_list(args, key);
    for (size_t i = 0; i < count; i++) {
        if (!*items[i])
            return td_fail(err, TD_INVALID, "item %zu of the list '%.200s' is empty", i + 1, word);
        TD_TRY(add_item(job, args, NULL, items[i], err));
    }
    tensord_args_end(args);
    return TD_OK;
}

td_status td_arguments_add(td_job *job, tensord_args *args, size_t first, td_error *err)
{
    for (size_t i = first; i < job->line.count; i++) {
        const char *word = job->line.arguments[i];
        const char *value = td_keyword_value(word);
        TD_AUTO_FREE char *key = td_keyword_name(word);
        TD_TRY(td_argument_add(job, args, key, value ? value : word, err));
    }
    return TD_OK;
}

td_status td_job_context(const td_job *job, const char **context, td_error *err)
{
    const char *given = td_job_flag(job, TD_FLAG_CONTEXT);
    *context = td_session_context(job->session);
    if (given)
        TD_TRY(td_argument_text(job, given, context, err));
    if (*context && !**context)
        return td_fail(err, TD_INVALID,
                       "the context is empty: give --context or TENSORD_CONTEXT an id from "
                       "'tensorctl context new', or leave them unset");
    return TD_OK;
}
