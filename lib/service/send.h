// A send: perhaps a header, then an op, then the bundle that the two make.
#ifndef TD_SERVICE_SEND_H
#define TD_SERVICE_SEND_H

#include "device/transfer.h"
#include "service/call.h"
#include "store/store.h"

// What a header said. It points into the call's arena. For a bare op it is all zero.
typedef struct td_send_plan {
  td_bundle_parts parts; // Lacks what only the op can give.
  td_device *device;
  td_terms terms;
  td_announcement announced;
  td_upload upload; // If the op streams to its device.
} td_send_plan;

enum { TD_MANY_TENSORS = 1024 }; // Making a bundle of more is slow work.

// If the SendHeader in `bytes` has a sound name and nothing else, as that of most small sends has,
// this does the work of unpacking it and of td_send_prepare, and returns true.
bool td_send_prepare_quickly(td_call *call, td_span bytes, td_send_plan *plan);

// Starts the call's decoder on an op of `size` bytes. Here and in the next, `plan` may be NULL.
TD_MUST_USE td_code td_send_begin_op(td_call *call, const td_send_plan *plan, uint64_t size);

// All the rest may return TD_WOULD_BLOCK, and are then to be called again.

// Takes the op's bytes off `input`, and writes them to their device if the op streams there.
TD_MUST_USE td_code td_send_feed(td_call *call, td_send_plan *plan, td_span *input);

// Checks all that can be checked before the op arrives.
TD_MUST_USE td_code td_send_prepare(td_call *call, const Tensord__V1__SendHeader *header,
                                    td_send_plan *plan);

// The same, for an op that has been decoded already.
TD_MUST_USE td_code td_send_prepare_late(td_call *call, const Tensord__V1__SendHeader *header,
                                         const td_op *op, td_send_plan *plan);

// Stores the op, and puts its version in the reply.
TD_MUST_USE td_code td_send_commit(td_call *call, td_send_plan *plan, const td_op *op);

void td_send_fini(td_send_plan *plan);

#endif
