/* Links in every table of ops, and gives their registry to scopes and listings. */
#include "daemon/ops/call.h"
#include "daemon/ops/registry.h"
#include "daemon/tensor/gpu.h"

#define TD_TABLE(name) extern const td_op_table td_table_##name;
#include "daemon/ops/tables.def"
#undef TD_TABLE

static const td_op_table *const tables[] = {
#define TD_TABLE(name) &td_table_##name,
#include "daemon/ops/tables.def"
#undef TD_TABLE
};

static void *register_all(void)
{
    return td_registry_new(TD_COUNT(tables), tables);
}

const td_registry *td_registry_of(td_runtime *runtime)
{
    return td_runtime_registry(runtime, register_all, td_registry_free);
}

void td_scope_open(td_scope *s, td_runtime *runtime, td_error *err)
{
    td_scope_init(s, runtime, td_registry_of(runtime), err);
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
    if (index >= registry->listed_count)
        return false;
    const td_op_entry *entry = registry->listed[index];
    *summary = (td_op_summary){entry->name, entry->group, entry->signatures, entry->op->summary,
                               td_gpu_count(runtime) ? "cpu,cuda" : "cpu"};
    for (const td_op *op = entry->op; op < entry->op + entry->overload_count; op++)
        summary->differentiable |= op->backward || (op->compose && !op->constant);
    return true;
}
