/* How `tensorctl down` follows the save of a worker that stops, without a connection to it. */
#pragma once

/* The name of the thread that writes. */
#define TD_SAVING_THREAD "tensord-save"

/* What the log says if that fails, before the cause. */
#define TD_NOT_SAVED "the state was not saved"
