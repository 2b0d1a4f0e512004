// A client copies an op's inputs to the op's task itself. For a function, it only names the inputs
// that are on other tasks, and the function's task fetches them.
#ifndef TD_RUNTIME_SERVICE_EAGER_REMOTE_INPUTS_H
#define TD_RUNTIME_SERVICE_EAGER_REMOTE_INPUTS_H

#include "runtime/service/eager/operation.h"

// Starts zeroed.
typedef struct td_remote_inputs {
  const td_operation *operation;
  size_t next;                // The first input that has not been looked at, or is being pulled.
  struct td_input_pull *pull; // NULL between pulls.
} td_remote_inputs;

// Pulls the operation's inputs that are plain tensors of other tasks, one at a time, and sets their
// `pulled`. After TD_WOULD_WAIT, call this function again.
TD_MUST_USE td_code td_remote_inputs_pull(td_remote_inputs *self, td_call *call,
                                          td_context *context, const td_operation *operation);

// Cancels the pull, releases the pulled tensors, and leaves `self` zeroed. The operation must still
// exist. The call's waker is not called afterwards.
void td_remote_inputs_fini(td_remote_inputs *self);

#endif
