// The environment of one run in a context. Its _Send nodes leave parcels here, and its _Recv nodes
// claim them, or pull them from the task that has them.
#ifndef TD_SERVICE_EAGER_STEP_H
#define TD_SERVICE_EAGER_STEP_H

#include "service/call.h"
#include "service/eager/context.h"

// A component function has a step of its own, which fails with it. All other ops share one, whose
// id is the context's, and then `step_id` is NULL. The caller releases the result.
TD_MUST_USE td_code td_eager_step_create(const td_service *service, td_context *context, size_t cpu,
                                         const int64_t *step_id,
                                         const td_environment **out_environment, td_error *error);
void td_eager_step_release(const td_environment *environment);

// Drops what the step has sent, and ends it if it is still running, so that it sends no more.
void td_eager_step_clean_up(td_context *context, int64_t step_id);

// Aborts all of the context's. Call it under the lock of the parcels.
void td_eager_steps_abort(td_context *context, td_code code, const td_error *cause);

#endif
