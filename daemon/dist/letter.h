/* A letter is an envelope with its tensors and their edges: a request or a response, received or
 * to be sent. One that a worker sends to itself is handed over as it is. Loop thread only. */
#pragma once

#include "common/net/message.h"
#include "common/pool.h"
#include "daemon/dist/worker.h"
#include "daemon/tensor/upload.h"

typedef struct td_letter td_letter;
struct td_letter {
    size_t references;
    td_worker *worker;
    Td__Envelope *envelope;
    td_tensor **tensors; /* one for each of the envelope's */
    td_edge *edges;      /* one for each tensor */
    size_t count;
    td_context *context; /* of a request to be sent; see td_letter_set_context() */

    /* The values that have been added, for the body to point to. */
    Td__Value **values;
    size_t value_count;

    size_t capacity;
    size_t value_capacity;
    td_message *message; /* NULL unless it was received */
    td_upload **uploads; /* for each tensor that is on its way to a device; NULL if none is */
    td_letter *borrowed;
    bool is_written; /* and not received */
    td_pool pool;
    max_align_t space[];
};

/* A letter with that body, initialised. */
td_letter *td_letter_new(td_worker *worker, Td__Envelope__BodyCase body);

/* Allocates the tensors of a message that is arriving. It does not take the message: see below.
 * Those on a device have no elements before td_letter_unpack(). */
td_status td_letter_receive(td_worker *worker, const td_message *message, td_letter **letter,
                            td_error *err);
/* Gives such a letter its message to free. */
void td_letter_adopt(td_letter *letter, td_message *message);

void td_letter_drop_uploads(td_letter *letter);

td_letter *td_letter_ref(td_letter *letter);
void td_letter_unref(td_letter *letter); /* accepts NULL */

static inline void td_letter_cleanup(td_letter **letter)
{
    td_letter_unref(*letter);
}
#define TD_AUTO_LETTER TD_CLEANUP(td_letter_cleanup)

/* The message in the envelope's `body`, whichever it is. */
static inline void *td_letter_body(const td_letter *letter)
{
    return letter->envelope->call;
}

/* ---- Writing. What these return lives as long as the letter. */

/* An initialised message: `TD_LETTER_PART(letter, Td__Handle, td__handle)`. */
void *td_letter_part(td_letter *letter, const ProtobufCMessageDescriptor *descriptor);
#define TD_LETTER_PART(letter, type, prefix) ((type *)td_letter_part(letter, &prefix##__descriptor))

/* An array of `count` pointers, to be filled. */
void *td_letter_pointers(td_letter *letter, size_t count);
char *td_letter_text(td_letter *letter, const char *text);

/* Keeps another letter alive, so that this one may point into it. Once at most. */
void td_letter_borrow(td_letter *letter, td_letter *other);

/* A tensor's dtype, shape and device. */
Td__Tensor *td_letter_describe(td_letter *letter, const td_tensor *tensor);

/* Appends a tensor with its edge, and returns its index. */
uint32_t td_letter_add_tensor(td_letter *letter, td_tensor *tensor, td_edge edge);

/* Appends a null value. */
Td__Value *td_letter_add_value(td_letter *letter);

/* The envelope's autograd part, which is made if there is none. */
Td__Autograd *td_letter_autograd(td_letter *letter);

/* The request is to run in `context`. It does nothing for NULL. */
void td_letter_set_context(td_letter *letter, td_context *context, bool no_grad);
