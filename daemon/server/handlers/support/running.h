/* Lists the kernels that the executors are running, for a reply. */
#pragma once

#include "daemon/rpc/message.h"

/* Fills the two fields of a list, and returns how many more kernels wait. */
size_t td_list_running(td_message *reply, Td__RunningKernel ***kernels, size_t *count);
