/* Shows a worker a renewed certificate, over a second connection.
 *
 * A worker ends a caller's connections when the last certificate that it has seen from that caller
 * expires. TLS cannot change the certificate of a connection, and to replace the connection would
 * lose what rests on it. So a link shows a renewed certificate on a second one, and hangs up. */
#include "common/clock.h"
#include "common/memory.h"
#include "common/net/link_parts.h"

#define RETRY (30 * TD_SECOND)

static void finish(td_link *link, bool was_seen)
{
    td_channel_free(TD_TAKE(link->renewal));
    link->renewal_due = was_seen ? 0 : td_now() + RETRY;
    td_link_send_queued(link);
}

static void on_greeted(void *link, td_frame *frame)
{
    td_frame_free(frame);
    finish(link, true);
}

/* A worker that has no room for the connection has still seen the certificate. */
static void on_closed(void *link, const td_error *reason, bool orderly)
{
    finish(link, reason->status == TD_LIMIT);
}

/* A client's loop runs only while a request is under way, so that request waits for the handshake.
 */
static bool is_client(const td_link *link)
{
    return link->options.queue_when_full;
}

bool td_renewal_holds_requests(const td_link *link)
{
    return link->renewal && is_client(link);
}

void td_renewal_start_if_due(td_link *link)
{
    static const td_channel_handlers handlers = {.received = on_greeted, .closed = on_closed};
    if (link->renewal_due && !link->renewal && td_now() >= link->renewal_due)
        link->renewal = td_link_dial(link, &handlers);
}

void td_renewal_plan(td_link *link)
{
    if (!td_channel_is_outdated(link->channel, link->options.tls))
        return;
    td_renewal_clear(link);
    link->renewal_due = td_now();
    if (!is_client(link) || link->by_id)
        td_renewal_start_if_due(link);
}

void td_renewal_clear(td_link *link)
{
    td_channel_free(TD_TAKE(link->renewal));
    link->renewal_due = 0;
}
