/* The functions that the rows of aten.def may call besides ops. That file lists them. */
#pragma once

#include "client/model/import/rows.h"

/* False if there is none of that name. */
bool td_helper_call(td_importer *im, td_aten_call *call, const char *name, td_term *args,
                    size_t count, td_term *result);
