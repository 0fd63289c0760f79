/* Tells a file's format from its content. */
#pragma once

#include "client/formats/format.h"
#include "client/formats/input.h"

/* Inflates `*input` if it is gzipped, and takes no bytes from what results. All text is
 * TD_FILE_CSV here. A format that we know but do not read is refused by name. */
td_status td_detect_format(td_input **input, td_file_format *format, td_error *err);

/* Whether decoded text is JSON rather than a table. A lone number could be either. */
bool td_detect_json(const char *text, bool prefer_table);
