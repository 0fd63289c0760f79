#include "daemon/ops/registry.h"
#include "daemon/tensor/gpu.h"

#include <stdio.h>
#include <string.h>

#include "daemon/ops/call.h"

#define TD_TABLE(name) extern const td_op_table td_table_##name;
#include "daemon/ops/tables.def"
#undef TD_TABLE

static const td_op_table *const tables[] = {
#define TD_TABLE(name) &td_table_##name,
#include "daemon/ops/tables.def"
#undef TD_TABLE
};

static td_op_entry entry_new(const td_op_table *table, size_t first)
{
    const td_op *op = &table->ops[first];
    td_op_entry entry = {op->name, table->group, op, .overload_count = 1};
    while (first + entry.overload_count < table->count &&
           strcmp(op[entry.overload_count].name, op->name) == 0)
        entry.overload_count++;
    entry.overloads = TD_NEW_ARRAY(td_schema, entry.overload_count);
    for (size_t i = 0; i < entry.overload_count; i++) {
        td_schema_parse(&op[i], &entry.overloads[i]);
        TD_AUTO_FREE char *earlier = entry.signatures;
        entry.signatures = td_format("%s%s%s%s", earlier ? earlier : "", earlier ? "\n" : "",
                                     op->name, op[i].schema);
    }
    return entry;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const td_op_entry *)a)->name, ((const td_op_entry *)b)->name);
}

static void *registry_new(void)
{
    td_registry *registry = TD_NEW(td_registry);
    size_t rows = 0;
    for (size_t t = 0; t < TD_COUNT(tables); t++)
        rows += tables[t]->count;
    registry->entries = TD_NEW_ARRAY(td_op_entry, rows);
    for (size_t t = 0; t < TD_COUNT(tables); t++)
        for (size_t row = 0; row < tables[t]->count;) {
            registry->entries[registry->count] = entry_new(tables[t], row);
            row += registry->entries[registry->count++].overload_count;
        }
    qsort(registry->entries, registry->count, sizeof(td_op_entry), by_name);
    for (size_t i = 1; i < registry->count; i++)
        if (by_name(&registry->entries[i - 1], &registry->entries[i]) == 0) {
            fprintf(stderr, "two ops are named %s\n", registry->entries[i].name);
            abort();
        }
    return registry;
}

static void registry_free(void *pointer)
{
    td_registry *registry = pointer;
    for (size_t i = 0; i < registry->count; i++) {
        td_op_entry *entry = &registry->entries[i];
        for (size_t j = 0; j < entry->overload_count; j++)
            td_schema_clear(&entry->overloads[j]);
        free(entry->overloads);
        free(entry->signatures);
    }
    free(registry->entries);
    free(registry);
}

const td_registry *td_registry_of(td_runtime *runtime)
{
    return td_runtime_registry(runtime, registry_new, registry_free);
}

const td_op_entry *td_registry_find(const td_registry *registry, const char *name)
{
    td_op_entry wanted = {name};
    return bsearch(&wanted, registry->entries, registry->count, sizeof wanted, by_name);
}

size_t td_op_result_count(td_runtime *runtime, const char *name)
{
    const td_op_entry *entry = td_registry_find(td_registry_of(runtime), name);
    if (!td_entry_is_public(entry))
        return 0;
    for (size_t i = 1; i < entry->overload_count; i++)
        if (entry->overloads[i].result_count != entry->overloads[0].result_count)
            return 0;
    return entry->overloads[0].result_count;
}

bool td_op_describe(td_runtime *runtime, size_t index, td_op_summary *summary)
{
    const td_registry *registry = td_registry_of(runtime);
    for (size_t i = 0; i < registry->count; i++) {
        const td_op_entry *entry = &registry->entries[i];
        if (!td_entry_is_public(entry) || index-- > 0)
            continue;
        *summary = (td_op_summary){entry->name, entry->group, entry->signatures, entry->op->summary,
                                   td_gpu_count(runtime) ? "cpu,cuda" : "cpu"};
        for (const td_op *op = entry->op; op < entry->op + entry->overload_count; op++)
            summary->differentiable |= op->backward || (op->compose && !op->constant);
        return true;
    }
    return false;
}
