// A send: perhaps a header, then an op, then the bundle that the two make.
#ifndef TD_SERVICE_SEND_H
#define TD_SERVICE_SEND_H

#include "codec/decoder.h"
#include "service/call.h"

// What a header said. It points into the call's arena. For a bare op it is all zero.
typedef struct td_send_plan {
  td_put put; // Lacks what only the op can give.
  td_device *device;
  td_announcement announced;
} td_send_plan;

// Checks all that can be checked before the op arrives.
TD_MUST_USE td_code td_send_prepare(td_call *call, const Tensord__V1__SendHeader *header,
                                    td_send_plan *out_plan);

// Stores the op, and puts its version in the reply.
TD_MUST_USE td_code td_send_commit(td_call *call, const td_send_plan *plan, const td_op *op);

#endif
