// The codes that are no status, but tell a caller how to go on. No peer or program ever sees one.
#ifndef TD_BASE_INTERIM_H
#define TD_BASE_INTERIM_H

#include <stdbool.h>

#include "tensord/status.h"

// From a kernel's `compute`: it will finish later, with td_kernel_finish.
#define TD_PENDING ((td_code)27)

// Between the steps of a gRPC call: one can do no more without input.
#define TD_STARVED ((td_code)28)

// From the handler of a gRPC call: run it again once there is room for more replies.
#define TD_HAS_MORE ((td_code)29)

// From a function that may not block, and has changed nothing: call it again on a thread that may.
#define TD_WOULD_BLOCK ((td_code)30)

// From a handler: run it again once the call's `awaited`, if any, has something, or its
// `computation`, if any, is done, or its `deadline` has passed.
#define TD_WOULD_WAIT ((td_code)31)

// Whether it is a status other than TD_OK, and so none of the above.
static inline bool td_is_failure(td_code code) {
  return code != TD_OK && code <= TD_UNAUTHENTICATED;
}

#endif
