/* A channel's clock. Time is counted in ticks that really ran, so a process that was stopped, or
 * that did not run its loop, does not take its own absence for the peer's silence. */
#include "common/clock.h"
#include "common/net/channel_parts.h"

#define DEFAULT_TIMEOUT (8 * TD_SECOND)

enum {
    TICKS_TO_LOSS = 16,
    TICKS_TO_PING = 4,
    TICKS_TO_IDLE = 2,
};

static double seconds(uint64_t duration)
{
    return (double)duration / TD_SECOND;
}

static void set_timer(td_heartbeat *beat, uint64_t timeout)
{
    struct timeval interval = td_timeval(timeout / TICKS_TO_LOSS + 1);
    event_add(&beat->timer, &interval);
    beat->ticking = true;
}

static bool is_overdue(const td_heartbeat *beat)
{
    return (uint64_t)(td_now() - beat->last_tick) > beat->handshake_timeout / 4;
}

bool td_channel_was_neglected(const td_channel *channel)
{
    return channel->beat.neglected || is_overdue(&channel->beat);
}

static void tick_while_connecting(td_channel *channel)
{
    td_heartbeat *beat = &channel->beat;
    beat->neglected |= is_overdue(beat);
    beat->last_tick = td_now();
    if (++beat->age < TICKS_TO_LOSS) {
        set_timer(beat, beat->handshake_timeout);
        return;
    }
    td_error reason;
    td_error_set(&reason, TD_UNREACHABLE, "%s %s within %g s",
                 channel->state == TD_CHANNEL_DIALLING ? "cannot connect to" : "no handshake with",
                 channel->address, seconds(beat->handshake_timeout));
    td_channel_end(channel, &reason, false);
}

static void trim(td_channel *channel)
{
    td_socket_trim(&channel->socket);
    td_buffer_trim(&channel->out.frames);
    td_buffer_trim(&channel->in.envelope);
}

static void tick_while_open(td_channel *channel)
{
    td_heartbeat *beat = &channel->beat;
    beat->silence = beat->heard ? 0 : beat->silence + 1;
    beat->reticence = beat->spoke ? 0 : beat->reticence + 1;
    beat->heard = beat->spoke = false;
    bool watched = beat->waiting || beat->between_workers;
    if (watched && beat->silence >= TICKS_TO_LOSS) {
        td_error reason;
        td_error_set(&reason, TD_UNREACHABLE, "connection lost: no sign of life for %g s",
                     seconds(beat->silence_timeout));
        td_channel_end(channel, &reason, false);
        return;
    }
    bool idle = beat->silence >= TICKS_TO_IDLE && beat->reticence >= TICKS_TO_IDLE;
    if (idle)
        trim(channel);
    if (watched && beat->silence == TICKS_TO_PING)
        td_sending_signal(channel, TD__ENVELOPE__BODY_PING);
    /* On a slow network the peer's ping is stuck behind the frame that is arriving. */
    else if (beat->silence == 0 && beat->reticence >= TICKS_TO_PING &&
             td_receiving_is_mid_frame(channel))
        td_sending_signal(channel, TD__ENVELOPE__BODY_PONG);
    if (watched || !idle)
        set_timer(beat, beat->silence_timeout);
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    td_channel *channel = argument;
    td_channel_enter(channel);
    channel->beat.ticking = false;
    if (channel->state == TD_CHANNEL_OPEN)
        tick_while_open(channel);
    else
        tick_while_connecting(channel);
    td_channel_leave(channel);
}

void td_heartbeat_init(td_channel *channel, const td_channel_options *options)
{
    td_heartbeat *beat = &channel->beat;
    beat->silence_timeout = options->silence_timeout ? options->silence_timeout : DEFAULT_TIMEOUT;
    beat->handshake_timeout =
        options->handshake_timeout ? options->handshake_timeout : DEFAULT_TIMEOUT;
    beat->last_tick = td_now();
    event_assign(&beat->timer, channel->base, -1, 0, on_tick, channel);
    set_timer(beat, beat->handshake_timeout);
}

void td_heartbeat_start(td_channel *channel)
{
    if (!channel->beat.ticking && channel->state == TD_CHANNEL_OPEN)
        set_timer(&channel->beat, channel->beat.silence_timeout);
}

void td_channel_watch(td_channel *channel, bool waiting)
{
    td_heartbeat *beat = &channel->beat;
    if (waiting && !beat->waiting && !beat->between_workers) {
        beat->silence = 0;
        td_heartbeat_start(channel);
    }
    beat->waiting = waiting;
}
