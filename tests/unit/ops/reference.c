/* Writes the op reference from the descriptors, or checks that it is current. */
#include <stdio.h>
#include <string.h>

#include "daemon/ops/call.h"

static const char introduction[] =
    "# Ops\n"
    "\n"
    "<!-- Written from the descriptors in daemon/ops by `ninja -C build ops-reference`. -->\n"
    "\n"
    "Names, arguments, defaults, dtype promotion and gradients are those of PyTorch 2.13.\n"
    "`tensorctl ops NAME` shows the same entries. Tensors are immutable, so no op takes `out` or\n"
    "`inplace`. `axis` and `keepdims` are read as `dim` and `keepdim`.\n"
    "\n"
    "| In a signature | Takes |\n"
    "| --- | --- |\n"
    "| `Tensor` | A reference, a file, or a literal, which becomes int64, float32 or bool. |\n"
    "| `LongTensor`, `BoolTensor` | The same, but `--dtype` leaves a literal as it is. |\n"
    "| `Tensor\\|Scalar` | The same, but a bare number adapts to the tensor beside it. |\n"
    "| `Scalar` | A bool, an integer or a float. |\n"
    "| `int[]`, `Tensor[]` | A list, or one item as a list of one. |\n"
    "| `Tensor?[]` | A list of `LongTensor`s, `BoolTensor`s and nulls. One literal alone is "
    "refused. |\n"
    "| `int[2]` | Two integers, or one for both. |\n"
    "| `int?[2]` | The same, but either may be `null`. |\n"
    "| `int...`, `Tensor...` | A list, or all the remaining arguments: `reshape w0:x 2 3`. |\n"
    "| `?` | Also `null`. |\n"
    "| `*` | Nothing: the arguments after it need their keywords. |\n"
    "\n"
    "Integer arithmetic wraps, and integer division by zero is an error. float16 and bfloat16 are\n"
    "computed in float32. No result depends on the number of threads, but the last bits of a "
    "float\n"
    "can differ between kinds of processor.\n"
    "\n"
    "These differ from PyTorch:\n"
    "\n"
    "- Random ops draw [other values](random.md) from the same seed.\n"
    "- `batch_norm` and `instance_norm` update nothing. `batch_norm_stats` and\n"
    "  `instance_norm_stats` give the new running statistics.\n"
    "- `lstm`, `gru`, `rnn_tanh` and `rnn_relu` take at most 65,536 steps, and no packed "
    "sequence.\n"
    "- `norm` has no `p=nuc`, and `embedding` no `max_norm`, `sparse` or `scale_grad_by_freq`.\n"
    "- `as_strided` counts in the input's row-major elements, not in its storage.\n"
    "- Of equal indices in `index_put` and `index_copy`, the last wins. PyTorch leaves that open.\n"
    "- `embedding_bag` lacks what `embedding` does. With `include_last_offset`, that offset must\n"
    "  be the input's length.\n"
    "- The gradient of `interpolate` is always that of its result. PyTorch's can be another when\n"
    "  `scale_factor` gives a size that is not whole, and its `antialias` is wrong for a width of "
    "1.\n"
    "- Of equal elements, `topk` takes the first. PyTorch leaves that open.\n"
    "- For uint8, `clamp` ignores a negative `min` and refuses a negative `max`. PyTorch wraps "
    "them.\n"
    "- `var` and `std` with `dim=[]` have the gradient of `dim=null`. PyTorch's is infinite.\n"
    "- An integer `linspace` can be off by one from PyTorch's where a value falls on a whole "
    "number,\n"
    "  and by more in uint8 with a negative end.\n"
    "- float16 and bfloat16 results are rounded less often, so they can be finite where PyTorch's\n"
    "  overflow.\n"
    "- A bare number is taken for a tensor in more places, as in `maximum w0:x 0`.\n"
    "\n"
    "For `x[:, 1:-1]` and `x[:, 0]`, use `slice` and `select`. `x[:, columns]` is\n"
    "`index w0:x null,w0:columns`, and `x[mask]` is `index w0:x w0:mask`. In place of assignments\n"
    "there are `slice_scatter`, `select_scatter` and `index_put`.\n";

/* The first group after `previous` in the alphabet, or NULL. */
static const char *next_group(td_runtime *runtime, const char *previous)
{
    const char *next = NULL;
    td_op_summary op;
    for (size_t i = 0; td_op_describe(runtime, i, &op); i++)
        if (strcmp(op.group, previous) > 0 && (!next || strcmp(op.group, next) < 0))
            next = op.group;
    return next;
}

/* Summaries are plain text, so what Markdown would act on is escaped. */
static void write_entry(FILE *page, const td_op_summary *op)
{
    fprintf(page, "\n### %s\n\n```\n%s\n```\n\n", op->name, op->signatures);
    for (const char *c = op->summary; *c; c++)
        fprintf(page, "%s%c", strchr("*<", *c) ? "\\" : "", *c);
    fputs(op->differentiable ? "\n" : " No gradient.\n", page);
}

static void write_page(FILE *page, td_runtime *runtime)
{
    td_op_summary op;
    fprintf(page, "%s\n| Group | Ops |\n| --- | --- |\n", introduction);
    for (const char *group = ""; (group = next_group(runtime, group));) {
        fprintf(page, "| %s |", group);
        for (size_t i = 0; td_op_describe(runtime, i, &op); i++)
            if (strcmp(op.group, group) == 0)
                fprintf(page, " [%s](#%s)", op.name, op.name);
        fputs(" |\n", page);
    }
    for (const char *group = ""; (group = next_group(runtime, group));) {
        fprintf(page, "\n## %s\n", group);
        for (size_t i = 0; td_op_describe(runtime, i, &op); i++)
            if (strcmp(op.group, group) == 0)
                write_entry(page, &op);
    }
}

static bool holds(FILE *file, const char *text)
{
    for (; *text; text++)
        if (fgetc(file) != (unsigned char)*text)
            return false;
    return fgetc(file) == EOF;
}

static char *page_text(void)
{
    td_error err;
    td_runtime *runtime;
    if (td_runtime_new(&(td_runtime_options){1}, &runtime, &err) != TD_OK)
        return NULL;
    char *text = NULL;
    size_t size;
    FILE *page = open_memstream(&text, &size);
    if (page) {
        write_page(page, runtime);
        fclose(page);
    }
    td_runtime_free(runtime);
    return text;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: reference write|check FILE\n", stderr);
        return EXIT_FAILURE;
    }
    bool writes = strcmp(argv[1], "write") == 0;
    TD_AUTO_FREE char *text = page_text();
    FILE *file = text ? fopen(argv[2], writes ? "w" : "r") : NULL;
    bool done = file && (writes ? fputs(text, file) >= 0 : holds(file, text));
    if (file && fclose(file) == 0 && done)
        return EXIT_SUCCESS;
    fprintf(stderr,
            writes ? "cannot write %s\n" : "%s is stale: run ninja -C build ops-reference\n",
            argv[2]);
    return EXIT_FAILURE;
}
