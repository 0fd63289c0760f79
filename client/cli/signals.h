/* Ctrl-C and its kin: the request is cancelled and half-made files are removed, and then the
 * program dies by the same signal, so that a calling shell stops too. */
#pragma once

#include <tensord.h>

/* From now on SIGINT, SIGTERM and SIGHUP only interrupt waits, those of `client` too unless it is
 * NULL. A second signal, or a few seconds without an exit, ends the program regardless. */
void td_signals_catch(tensord_client *client);

/* Call it before the client is closed. */
void td_signals_forget_client(void);

/* The signal that came, or 0. Asking earns a few more seconds to clean up. */
int td_signal_caught(void);

_Noreturn void td_signal_die(int number);

/* Between fork() and exec(): undoes what this program did to its signals. */
void td_signals_reset_for_child(void);
