/* A cluster of processes for each test: the daemons w0 and w1, the scripted worker, and `nobody`,
 * whose port is closed. */
#pragma once

#include <sys/types.h>

#include "client/include/tensord.h"
#include "common/memory.h"
#include "tests/unit/main.h"

Suite *requests_suite(void);
Suite *values_suite(void);
Suite *references_suite(void);
Suite *transfers_suite(void);
Suite *waiting_suite(void);

enum {
    W0,
    W1,
    SCRIPTED,
    NOBODY,
    WORKER_COUNT,
};

typedef struct cluster {
    char *folder;
    char *file;
    int sockets[WORKER_COUNT];
    pid_t pids[WORKER_COUNT];
    tensord_client *client;
} cluster;

/* Starts w0 and w1, or else the scripted worker. They die with the test. */
cluster *cluster_of_daemons(void);
cluster *cluster_of_scripted_worker(void);

/* Checks that the daemons hold nothing and stop cleanly. It closes the client unless NULL. */
void cluster_free(cluster *self);

tensord_client *open_client(const cluster *self);

/* Each returns once it has taken effect. */
void freeze_worker(const cluster *self, size_t worker);
void thaw_worker(const cluster *self, size_t worker);
void restart_worker(cluster *self, size_t worker);

/* Runs a program with TENSORD_CLUSTER set, and returns its exit code and what it printed. */
int run_program(const cluster *self, const char *program, char *output, size_t size);

/* All of these expect a `tensord_error error` in scope. */
#define EXPECT_OK(expression) ck_assert_msg((expression) == TENSORD_OK, "%s", error.message)
#define EXPECT_FAILURE(expression, code, words)                                                   \
    do {                                                                                          \
        tensord_status status_ = (expression);                                                    \
        ck_assert_msg(status_ == (code), "status %d: %s", status_, status_ ? error.message : ""); \
        ck_assert_msg(strstr(error.message, (words)), "'%s' lacks '%s'", error.message, words);   \
    } while (0)

#define FLOATS(...)                                                                        \
    (&(tensord_input){TENSORD_FLOAT32, 1, (int64_t[]){TD_COUNT(((float[]){__VA_ARGS__}))}, \
                      (float[]){__VA_ARGS__}})

tensord_ref *put_on(tensord_client *client, const char *worker, const tensord_input *tensor,
                    const tensord_options *options);

/* Starts `function(a, b)` for one result. `b` may be NULL. */
tensord_future *start_remote(tensord_client *client, const char *worker, const char *function,
                             tensord_ref *a, tensord_ref *b, const tensord_options *options,
                             tensord_ref **result);

/* The same, with the future freed. */
tensord_ref *remote_of(tensord_client *client, const char *worker, const char *function,
                       tensord_ref *a, tensord_ref *b, const tensord_options *options);

/* Checks that a result is one tensor with these values, and frees it. */
void expect_result(tensord_value *result, const tensord_input *expected);
void expect_stored(tensord_client *client, tensord_ref *ref, const tensord_input *expected);

/* A number from the worker's status. */
int64_t status_of(tensord_client *client, const char *worker, const char *key);
void await_status(tensord_client *client, const char *worker, const char *key, int64_t expected);

#define RELEASE(...)                                    \
    do {                                                \
        tensord_ref *refs_[] = {__VA_ARGS__};           \
        for (size_t i_ = 0; i_ < TD_COUNT(refs_); i_++) \
            tensord_ref_release(refs_[i_]);             \
    } while (0)
