/* The graph as a tree of lines. A node's links are shown only where it first appears. */
#include <inttypes.h>

#include "client/cli/graph/walk.h"
#include "client/cli/listing.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    MAX_DEPTH = 16 /* a deeper branch goes on in a tree of its own */
};

typedef struct branch {
    td_vertex *vertex;
    int64_t input_nr;
} branch;

/* One allocation: the label follows the branches. */
typedef struct line {
    bool printed;
    const char *label;
    int name_length;
    size_t count;
    branch branches[];
} line;

typedef struct printer {
    FILE *out;
    bool open[MAX_DEPTH + 1]; /* at each depth: more branches follow */
    td_vertex **deferred;
    size_t count, capacity;
} printer;

static void write_label(FILE *out, const tensord_value *node)
{
    fprintf(out, "%s %s", td_field_text(node, "name"), td_field_text(node, "id"));
    fputs(tensord_value_count(tensord_value_find(node, "inputs")) ? " " : "", out);
    td_node_print_inputs(out, node);
    int64_t sequence = tensord_value_integer(tensord_value_find(node, "sequence_nr"));
    if (sequence != INT64_MAX)
        fprintf(out, " seq=%" PRId64, sequence);
    static const char *const texts[] = {"module", "variable", "message"};
    for (size_t i = 0; i < TD_COUNT(texts); i++) {
        if (*td_field_text(node, texts[i]))
            fprintf(out, " %s=%s", texts[i], td_field_text(node, texts[i]));
    }
    int64_t hooks = tensord_value_integer(tensord_value_find(node, "hooks"));
    if (hooks)
        fprintf(out, " hooks=%" PRId64, hooks);
    const tensord_value *metadata = tensord_value_find(node, "metadata");
    size_t notes = tensord_value_count(metadata);
    for (size_t i = 0; i < notes; i++) {
        fputs(i ? " " : " {", out);
        td_node_print_note(out, tensord_value_item(metadata, i));
    }
    fputs(notes ? "}" : "", out);
}

void td_tree_visit(td_walk *walk, td_vertex *vertex, const tensord_value *node)
{
    TD_AUTO_FREE char *label = NULL;
    size_t size = 0;
    FILE *out = td_text_stream(&label, &size);
    write_label(out, node);
    fclose(out);

    const tensord_value *next = tensord_value_find(node, "next_functions");
    const tensord_value *partners = tensord_value_find(node, "partners");
    size_t count = tensord_value_count(next) + tensord_value_count(partners);
    line *l = vertex->shown = td_allocate(1, sizeof(line) + count * sizeof(branch) + size + 1);
    l->label = memcpy(l->branches + count, label, size + 1);
    l->name_length = (int)strlen(td_field_text(node, "name"));
    for (size_t i = 0; i < tensord_value_count(next); i++) {
        const tensord_value *edge = tensord_value_item(next, i);
        l->branches[l->count++] =
            (branch){td_walk_vertex(walk, td_field_text(edge, "node")),
                     tensord_value_integer(tensord_value_find(edge, "input_nr"))};
    }
    for (size_t i = 0; i < tensord_value_count(partners); i++)
        l->branches[l->count++] = (branch){td_walk_vertex(walk, td_item_text(partners, i))};
}

// NOLINTNEXTLINE(misc-no-recursion): it is bounded by MAX_DEPTH
static void print_vertex(printer *p, td_vertex *vertex, int depth)
{
    line *l = vertex->shown;
    if (!l) {
        fprintf(p->out, "%s (not shown)\n", vertex->id);
        return;
    }
    if (l->printed || (depth == MAX_DEPTH && l->count)) {
        TD_AUTO_FREE char *name = td_format("%.*s", l->name_length, l->label);
        td_print_visible(p->out, name, false);
        fprintf(p->out, " %s (see %s)\n", vertex->id, l->printed ? "above" : "below");
        TD_RESERVE(p->deferred, p->capacity, p->count + 1);
        if (!l->printed)
            p->deferred[p->count++] = vertex;
        return;
    }
    l->printed = true;
    td_print_visible(p->out, l->label, false);
    fputc('\n', p->out);
    for (size_t i = 0; i < l->count; i++) {
        for (int d = 0; d < depth; d++)
            fputs(p->open[d] ? "│  " : "   ", p->out);
        p->open[depth] = i + 1 < l->count;
        fputs(p->open[depth] ? "├─ " : "└─ ", p->out);
        if (l->branches[i].input_nr)
            fprintf(p->out, "[%" PRId64 "] ", l->branches[i].input_nr);
        print_vertex(p, l->branches[i].vertex, depth + 1);
    }
}

void td_tree_end(td_walk *walk)
{
    printer p = {walk->out};
    print_vertex(&p, walk->vertices, 0);
    for (size_t i = 0; i < p.count && !ferror(p.out); i++) {
        if (((line *)p.deferred[i]->shown)->printed)
            continue;
        fputc('\n', p.out);
        print_vertex(&p, p.deferred[i], 0);
    }
    free(p.deferred);
}
