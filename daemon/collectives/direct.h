/* The algorithm of one round: what a member needs from another comes with that one's proposal. It
 * serves small tensors, and gather, scatter and all_to_all of any size, where no byte could be
 * saved. */
#pragma once

#include "daemon/collectives/collective.h"

/* The view of the input that goes to a rank, or NULL. */
td_status td_direct_part(const td_collective *collective, size_t rank, td_tensor **part,
                         td_error *err);

/* Parts that were withheld for NCCL travel as chunks if it turns out not to apply. */
td_status td_direct_send_withheld(td_collective *collective, td_error *err);
td_status td_direct_take_withheld(td_collective *collective, td_error *err);
bool td_direct_waits_for(const td_collective *collective, size_t rank);

/* The result from the proposals, or NULL. They are reduced in order of rank, so every member gets
 * the same bits. Any thread. */
td_status td_direct_combine(const td_collective *collective, td_tensor **result, td_error *err);
