/* The gradient of sum(x * x), with x on w0 and the product on w1.
 *   cc gradient.c $(pkg-config --cflags --libs tensord) && ./a.out */
#include <stdio.h>
#include <tensord.h>

int main(void)
{
    tensord_error error;
    tensord_client *client = NULL;
    tensord_ref *x = NULL, *y = NULL, *loss = NULL;
    tensord_value *result = NULL;
    tensord_args *args = tensord_args_new();
    char context[TENSORD_CONTEXT_SIZE];
    const tensord_options *in_context = TENSORD_OPTIONS(.context = context);
    const tensord_input input = {TENSORD_FLOAT32, 1, (int64_t[]){3}, (float[]){1, 2, 3}};

    bool failed = tensord_client_open(NULL, &client, &error) ||
                  tensord_context_open(client, "w0", NULL, context, &error) ||
                  tensord_put(client, "w0", &input, TENSORD_OPTIONS(.flags = TENSORD_REQUIRES_GRAD),
                              &x, &error);
    if (!failed) {
        /* These two need no wait: if one fails, so does the backward pass, with its error. */
        tensord_args_stored(args, NULL, x);
        tensord_args_stored(args, NULL, x);
        tensord_future_free(tensord_remote_async(client, "w1", "mul", args, in_context, &y, 1));
        tensord_args_clear(args);
        tensord_args_stored(args, NULL, y);
        tensord_future_free(tensord_remote_async(client, "w0", "sum", args, in_context, &loss, 1));
        failed = tensord_backward(client, loss, NULL, in_context, &error) ||
                 tensord_gradient(client, x, in_context, &result, &error);
    }
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    } else {
        const float *gradient = tensord_value_tensor(tensord_value_item(result, 0))->data;
        printf("%g %g %g\n", gradient[0], gradient[1], gradient[2]);
    }
    tensord_value_free(result);
    tensord_args_free(args);
    tensord_ref_release(x);
    tensord_ref_release(y);
    tensord_ref_release(loss);
    tensord_client_close(client); /* the workers free the context and the references */
    return failed ? (int)error.status : 0;
}
