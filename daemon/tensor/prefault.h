/* Prefaults the pages of a tensor that is being received. The first touch of a huge page takes a
 * fraction of a millisecond, and on some virtual machines several. So while the event loop fills
 * fresh memory, an executor touches the pages ahead. */
#pragma once

#include <sys/mman.h>

#include "daemon/tensor/tensor.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* The first `bytes` of a new tensor on the host are filled, and the rest will follow. It never
 * waits, changes no element, and does not keep the tensor alive. One thread for each tensor. */
void td_prefault_after(const td_tensor *tensor, uint64_t bytes);
