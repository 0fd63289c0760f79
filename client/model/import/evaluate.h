/* Evaluates parsed expressions. Whatever is not constant becomes instructions. */
#pragma once

#include "client/model/import/syntax.h"

enum {
    TD_MAX_BOUND_NAMES = 32
};

typedef struct td_environment td_environment;

struct td_environment {
    td_importer *im;
    /* Each has its name as its key. Assignments add to them. */
    td_term names[TD_MAX_BOUND_NAMES];
    size_t name_count;
    /* What `...` stands for among a call's arguments. */
    const td_term *forwarded;
    size_t forwarded_count;
    /* Optional, and asked before the functions on numbers are. False if it has no such function. */
    bool (*call)(td_environment *env, const char *name, td_term *args, size_t count, size_t wanted,
                 td_term *result);
    void *state;
};

void td_environment_bind(td_environment *env, const char *name, td_term term);

/* `wanted` is the number of results if the expression is a call of an op. Refuses what it cannot
 * evaluate, which includes NULL. */
td_term td_evaluate(td_environment *env, const td_syntax *syntax, size_t wanted);
