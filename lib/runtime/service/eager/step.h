// A step is the environment of one run in a context. Its _Send nodes put tensors in the rendezvous
// table. Its _Recv nodes take tensors from that table, or pull them from another task.
#ifndef TD_RUNTIME_SERVICE_EAGER_STEP_H
#define TD_RUNTIME_SERVICE_EAGER_STEP_H

#include "runtime/executor/environment.h"
#include "runtime/service/eager/context.h"
#include "service/call.h"

// A component function has a step id of its own, and a failure of the function ends that step. All
// other ops pass NULL for `step_id`, and share the step whose id is the context's. The caller
// releases the result.
TD_MUST_USE td_code td_eager_step_create(const td_call *call, td_context *context, size_t cpu,
                                         const int64_t *step_id,
                                         const td_environment **out_environment, td_error *error);
void td_eager_step_release(const td_environment *environment);

// Drops the tensors that the step has sent. If the step is still running, aborts it so that it
// sends no more.
void td_eager_step_clean_up(td_context *context, int64_t step_id);

// Aborts every step of the context. The caller holds the rendezvous table's lock.
void td_eager_steps_abort(td_context *context, td_code code, const td_error *cause);

#endif
