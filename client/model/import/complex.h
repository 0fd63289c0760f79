/* Workers have no complex dtypes. A complex tensor of an export becomes a real one with a last
 * dimension of 2, as view_as_real() gives it, and the ops on it become ops on its two parts. */
#pragma once

#include "client/model/import/rows.h"

/* Call it before binding. If an argument or the result is complex, it chooses a row for that, or
 * sets the call's `complex`, or refuses. */
void td_complex_prepare(td_importer *im, td_aten_call *call, td_term args);

/* Expands a call whose `complex` is set. */
td_term td_complex_expand(td_importer *im, td_aten_call *call);

/* The helper fourier(x, sizes, dims, norm), for all of torch.fft's transforms but the Hermitian. */
td_term td_complex_fourier(td_importer *im, td_aten_call *call, const td_term *args);
