/* All that one caller sends to a worker. The first byte picks the caller's role, the size of the
 * pieces in which the rest arrives, and whether the caller reads. */
#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/net/buffer.h"
#include "common/net/frame.h"
#include "daemon/server/connection.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/workers.h"

enum {
    TURNS_AT_THE_END = 12
};

/* Whatever it is sent, a worker's own frames keep the protocol's rules. */
static void check_frames(td_buffer *heard)
{
    uint32_t lengths[2];
    while (td_buffer_size(heard) >= sizeof lengths) {
        memcpy(lengths, td_buffer_data(heard), sizeof lengths);
        size_t size = ntohl(lengths[0]), payload = ntohl(lengths[1]);
        td_fuzz_require(size > 0 && size <= TD_MAX_ENVELOPE_BYTES && payload <= TD_MAX_CHUNK_BYTES,
                        "the worker's frame is within the limits");
        if (td_buffer_size(heard) < sizeof lengths + size + payload)
            return;
        td_frame *frame = NULL;
        td_error err;
        uint64_t described = 0;
        td_fuzz_require(
            td_frame_decode(td_buffer_data(heard) + sizeof lengths, size, &frame, &err) == TD_OK &&
                td_envelope_payload_size(frame->envelope, &described, &err) == TD_OK,
            err.message);
        const Td__Envelope *envelope = frame->envelope;
        td_fuzz_require(!envelope->id, "a worker sends its caller no request");
        td_fuzz_require(envelope->body_case == TD__ENVELOPE__BODY_CHUNK ||
                            payload == (envelope->transfer ? 0 : described),
                        "the payload is that of the tensors");
        td_frame_free(frame);
        td_buffer_consume(heard, sizeof lengths + size + payload);
    }
}

static void turn(td_fuzz_cluster *cluster, int fd, td_buffer *heard)
{
    enum {
        MOST = 64 << 10
    };
    td_fuzz_turn(cluster);
    ssize_t count = heard ? recv(fd, td_buffer_room(heard, MOST), MOST, 0) : 0;
    if (count > 0) {
        heard->end += (size_t)count;
        check_frames(heard);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const size_t pieces[] = {SIZE_MAX, 509, 61, 7};
    if (size == 0)
        return 0;
    td_fuzz_cluster *cluster = td_fuzz_workers();
    td_server *server = cluster->workers[0].server;
    int fds[2];
    td_fuzz_require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0, "a socket pair");
    td_connection_accept(server, fds[0]);
    td_identity identity = {"w1", (td_role)(TD_ROLE_ADMIN - data[0] % 4)};
    send(fds[1], &identity, sizeof identity, 0);

    TD_CLEANUP(td_buffer_clear) td_buffer buffer = {0};
    td_buffer *heard = data[0] & 16 ? NULL : &buffer;
    size_t piece = pieces[data[0] / 4 % 4];
    for (size_t at = 1; at < size;) {
        ssize_t sent = send(fds[1], data + at, TD_MIN(piece, size - at), 0);
        at = sent > 0 ? at + (size_t)sent : size;
        turn(cluster, fds[1], heard);
    }
    for (int i = 0; i < TURNS_AT_THE_END; i++)
        turn(cluster, fds[1], heard);
    close(fds[1]);
    /* The number is free again once the worker has closed its end. */
    for (int domain = AF_UNIX; domain == AF_UNIX;) {
        td_fuzz_turn(cluster);
        if (getsockopt(fds[0], SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain}) != 0)
            break;
    }
    td_fuzz_reset(cluster);
    return 0;
}
