/* A program's flat lists of operands, as trees of values. Any thread. */
#pragma once

#include "daemon/ops/value.h"
#include "proto/program.pb-c.h"

/* Whether every list and map has its items, and none is nested too deep. Gives the number of
 * operands that are in none. */
bool td_operands_are_sound(Td__Operand *const *operands, size_t count, size_t *outermost);

/* What a `value` or a `seed` stands for. The result is borrowed. */
typedef td_value td_operand_reader(void *self, const Td__Operand *operand);

/* The list that sound operands make. It lies in `space`, which has room for `count` values, and
 * borrows all else. So it is not to be cleared. */
td_value td_operands_view(Td__Operand *const *operands, size_t count, td_operand_reader *read,
                          void *self, td_value *space);
