/* Matches instructions against a pattern, and writes those of a replacement. Both are calls, with
 * the operands in the order and form that the import gives them:
 *
 *   op(a, key=b)   An instruction. The two operands of `add` and `mul` match in either order.
 *   [a, b]         A list.
 *   2, 'text', true, false, null
 *   X              A capital is a variable for an operand that is no list. If it is repeated, so is
 *                  the operand.
 *   ...            A call's remaining operands. A pattern has at most one.
 *
 * Only in a pattern:
 *
 *   _              Any operand, also a list.
 *   X:op(a)        The variable is that instruction's result.
 *   op?(a, b)      That instruction, or else just `a`.
 *
 * An inner instruction matches only if nothing else uses its result, and it has the `no_grad`,
 * condition and block of the outermost. */
#pragma once

#include "client/model/fuse/simplify.h"

enum {
    TD_PATTERN_INSTRUCTIONS = 12
};

typedef struct td_match {
    const td_rewriter *rewriter;
    const Td__Operand *variables['Z' - 'A' + 1];
    Td__Operand **rest, **rest_end;
    const Td__Instruction *instructions[TD_PATTERN_INSTRUCTIONS]; /* the outermost first */
    size_t count;
} td_match;

#define TD_VARIABLE(match, letter) ((match)->variables[(letter) - 'A'])

bool td_pattern_match(const td_rewriter *r, const char *pattern, const Td__Instruction *instruction,
                      td_match *match);

/* Appends the replacement's inner instructions to the stage, and gives its outermost. That has the
 * result of the one that matched. */
Td__Instruction *td_pattern_write(const td_match *match, const char *replacement, uint32_t module);
