/* The graph for Graphviz, with one cluster for each worker. Arrows go the way of the gradients. */
#include <inttypes.h>

#include "client/cli/graph/walk.h"
#include "client/cli/listing.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    MAX_LINE = 120, /* bytes; Graphviz refuses very long strings and very wide nodes */
    MAX_NOTES = 16,
};

/* Inside quotes. Graphviz would read "\N" and "&lt;" in a label as its own escapes. */
static void print_escaped(FILE *out, const char *text)
{
    TD_AUTO_FREE char *visible = td_text_visible(text, false);
    size_t length = 0;
    for (const unsigned char *c = (const unsigned char *)visible; *c; c++) {
        if (++length > MAX_LINE && (*c & 0xc0) != 0x80) {
            fputs("...", out);
            return;
        }
        if (*c == '"' || *c == '\\')
            fputc('\\', out);
        if (*c == '&')
            fputs("&amp;", out);
        else
            fputc(*c, out);
    }
}

static void print_quoted(FILE *out, const char *before, const char *text, const char *after)
{
    fprintf(out, "%s\"", before);
    print_escaped(out, text);
    fprintf(out, "\"%s", after);
}

static void print_line(FILE *out, void (*print)(FILE *out, const tensord_value *value),
                       const tensord_value *value)
{
    TD_AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *line = td_text_stream(&text, &size);
    print(line, value);
    fclose(line);
    fputs(size ? "\\n" : "", out);
    print_escaped(out, text);
}

static void print_label(FILE *out, const tensord_value *node)
{
    print_escaped(out, td_field_text(node, "name"));
    if (*td_field_text(node, "variable")) {
        fputs("\\n", out);
        print_escaped(out, td_field_text(node, "variable"));
    }
    print_line(out, td_node_print_inputs, node);
    int64_t hooks = tensord_value_integer(tensord_value_find(node, "hooks"));
    if (hooks)
        fprintf(out, "\\n%" PRId64 " hook%s", hooks, hooks == 1 ? "" : "s");
    const tensord_value *metadata = tensord_value_find(node, "metadata");
    for (size_t i = 0; i < tensord_value_count(metadata) && i < MAX_NOTES; i++)
        print_line(out, td_node_print_note, tensord_value_item(metadata, i));
    fputs(tensord_value_count(metadata) > MAX_NOTES ? "\\n..." : "", out);
}

static void print_edges(FILE *out, const char *id, const tensord_value *node)
{
    const tensord_value *next = tensord_value_find(node, "next_functions");
    for (size_t i = 0; i < tensord_value_count(next); i++) {
        const tensord_value *edge = tensord_value_item(next, i);
        int64_t input = tensord_value_integer(tensord_value_find(edge, "input_nr"));
        print_quoted(out, "  ", id, " -> ");
        print_quoted(out, "", td_field_text(edge, "node"), "");
        fprintf(out, input ? " [label=\" %" PRId64 "\"];\n" : ";\n", input);
    }
    const tensord_value *partners = tensord_value_find(node, "partners");
    bool is_collective = *td_field_text(node, "op");
    for (size_t i = 0; i < tensord_value_count(partners); i++) {
        /* The members of a collective all name each other. */
        if (is_collective && strcmp(id, td_item_text(partners, i)) > 0)
            continue;
        print_quoted(out, "  ", id, " -> ");
        print_quoted(out, "", td_item_text(partners, i), " [style=dashed, ");
        if (is_collective)
            fputs("dir=both, constraint=false];\n", out);
        else
            print_quoted(out, "label=", td_field_text(node, "message"), "];\n");
    }
}

void td_dot_visit(td_walk *walk, td_vertex *vertex, const tensord_value *node)
{
    FILE *out = walk->out;
    if (walk->count == 0)
        fputs("digraph autograd {\n"
              "  graph [fontname=Helvetica, labeljust=l, style=rounded, color=gray50,"
              " ranksep=0.3, newrank=true];\n"
              "  node [fontname=Helvetica, fontsize=11, shape=box, style=filled];\n"
              "  edge [fontname=Helvetica, fontsize=9];\n",
              out);
    /* Subgraphs of the same name are one. */
    TD_AUTO_FREE char *cluster = td_format("cluster_%s", td_field_text(node, "worker"));
    print_quoted(out, "  subgraph ", cluster, " { ");
    print_quoted(out, "label=", td_field_text(node, "worker"), "; ");
    print_quoted(out, "", vertex->id, " [label=\"");
    print_label(out, node);
    const char *colour = *td_field_text(node, "message") ? "navajowhite"
                         : *td_field_text(node, "op")    ? "gray95"
                                                         : "lightblue";
    fprintf(out, "\", fillcolor=%s]; }\n", colour);
    print_edges(out, vertex->id, node);
}

void td_dot_end(td_walk *walk)
{
    for (const td_vertex *vertex = walk->vertices; vertex; vertex = vertex->hh.next) {
        if (!vertex->described)
            print_quoted(walk->out, "  ", vertex->id, " [label=\"not shown\", style=dashed];\n");
    }
    fputs("}\n", walk->out);
}
