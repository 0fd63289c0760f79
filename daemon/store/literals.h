/* Packs nested lists of numbers into the literals that ops take. */
#pragma once

#include "daemon/ops/value.h"

/* Packs each item of `arguments`, a list, that is lists of lists of numbers. With `flat`, also each
 * that is one list of numbers, which an op can take as it is. Ragged lists are an error. */
td_status td_literals_pack(td_runtime *runtime, td_value *arguments, bool flat, td_error *err);
