#include "client/cli/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/memory.h"

enum {
    /* A program that does not look within this time is stuck in a read from a silent pipe. */
    NOTICE_SECONDS = 1,
    GRACE_SECONDS = 5,
};

/* A handler has no other way to reach the program. */
static volatile sig_atomic_t caught;             // NOLINT(*-non-const-global-variables)
static _Atomic(tensord_client *) client_to_wake; // NOLINT(*-non-const-global-variables)

void td_signal_die(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(128 + number);
}

static void on_signal(int number)
{
    if (caught)
        td_signal_die(caught);
    caught = number;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal}, NULL);
    alarm(NOTICE_SECONDS);
    tensord_client *client = client_to_wake;
    if (client)
        tensord_interrupt(client);
}

void td_signals_catch(tensord_client *client)
{
    if (client && client == client_to_wake)
        return;
    client_to_wake = client;
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < TD_COUNT(numbers); i++) {
        /* nohup and background jobs ignore signals on purpose. */
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
}

void td_signals_forget_client(void)
{
    client_to_wake = NULL;
}

int td_signal_caught(void)
{
    if (caught)
        alarm(GRACE_SECONDS);
    return caught;
}

void td_signals_reset_for_child(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < TD_COUNT(numbers); i++) {
        if (signal(numbers[i], SIG_DFL) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
    }
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
