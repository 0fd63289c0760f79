#include "client/formats/source.h"

static td_status open_csv(td_source *source, const td_read_options *options, td_error *err)
{
    return td_fail(err, TD_UNSUPPORTED, "tables of text are not read yet");
}

const td_decoder td_csv_decoder = {.open = open_csv};
