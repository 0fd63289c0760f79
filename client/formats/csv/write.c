/* Rows of numbers with no header, as numpy.savetxt() writes them. */
#include "client/formats/sink.h"

static td_status check_rank(td_sink *sink, td_error *err)
{
    const td_array_info *info = sink->tensors;
    if (info->rank > 2)
        return td_fail(err, TD_INVALID, "a table cannot hold shape %s; reshape it, or use npy",
                       td_shape_text(info->rank, info->shape).text);
    return TD_OK;
}

static void begin_csv(td_sink *sink)
{
    sink->printer = td_printer_new_table(sink->out, sink->tensors, ',');
}

static void begin_tsv(td_sink *sink)
{
    sink->printer = td_printer_new_table(sink->out, sink->tensors, '\t');
}

const td_encoder td_csv_encoder = {.prepare = check_rank, .begin_tensor = begin_csv};
const td_encoder td_tsv_encoder = {.prepare = check_rank, .begin_tensor = begin_tsv};
