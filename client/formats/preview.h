/* A tensor as a person wants to see it: aligned, and with the middle of long dimensions left out.
 * Only the elements that will be shown are kept, a few thousand at most. */
#pragma once

#include <stdio.h>

#include "client/formats/array.h"

typedef struct td_preview td_preview;

td_preview *td_preview_new(const td_array_info *info);
void td_preview_free(td_preview *preview); /* takes NULL */

/* Takes the next `count` elements. */
void td_preview_push(td_preview *preview, const void *elements, size_t count);

/* Prints the values of a tensor that is not empty, once all of them have been pushed. */
void td_preview_print(const td_preview *preview, FILE *out);
