/* One member of a group of w0 and w1. Rank 1 sends rank 0 a number, and both then add up theirs.
 *   cc all_reduce.c $(pkg-config --cflags --libs tensord) && { ./a.out 0 & ./a.out 1; } */
#include <stdio.h>
#include <stdlib.h>
#include <tensord.h>

int main(int argc, char **argv)
{
    size_t rank = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    tensord_error error;
    tensord_client *client = NULL;
    tensord_group *group = NULL;
    tensord_ref *sum = NULL;
    tensord_value *message = NULL, *result = NULL;
    tensord_args *input = tensord_args_new();
    const tensord_input own = {TENSORD_FLOAT32, 0, NULL, &(float){21}};

    bool failed = tensord_client_open(NULL, &client, &error) ||
                  tensord_group_form(client, NULL, (const char *[]){"w0", "w1"}, 2, rank, NULL,
                                     &group, &error);
    if (!failed && rank == 1) {
        tensord_args_tensor(input, NULL, &own);
        failed = tensord_group_send(group, 0, 0, input, NULL, &error);
    } else if (!failed) {
        failed = tensord_group_recv(group, TENSORD_ANY_SOURCE, 0, NULL, &message, &error);
        tensord_args_stored(input, NULL, tensord_value_ref(tensord_value_item(message, 1)));
    }
    const tensord_collective add = {.operation = TENSORD_ALL_REDUCE, .reduction = TENSORD_SUM};
    failed = failed || tensord_group_collective(group, &add, input, NULL, &sum, &error) ||
             tensord_fetch(client, &sum, 1, NULL, &result, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        printf("%g\n", *(float *)tensord_value_tensor(tensord_value_item(result, 0))->data);

    tensord_value_free(result);
    tensord_value_free(message);
    tensord_args_free(input);
    tensord_ref_release(sum);
    tensord_group_free(group);
    tensord_client_close(client);
    return failed ? (int)error.status : 0;
}
