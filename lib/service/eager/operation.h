// An Operation: one op or function, which a client has this task run on its handles.
#ifndef TD_SERVICE_EAGER_OPERATION_H
#define TD_SERVICE_EAGER_OPERATION_H

#include "graph/pick.h"
#include "service/call.h"
#include "service/eager/context.h"

// A RemoteTensorHandle, or else a serialized TensorProto.
typedef struct td_operation_input {
  td_handle_id handle;
  const char *device; // Where the handle is.
  td_span tensor;     // Its data is NULL for a handle.
} td_operation_input;

typedef struct td_operation {
  int64_t id;
  const char *name;
  const char *device;
  td_attrs attrs;
  const td_operation_input *inputs;
  size_t input_count;
  bool is_component;
  int64_t step_id;
  const int32_t *output_numbers; // Those of a component function among its whole function's.
  size_t output_number_count;
} td_operation;

// The results are in the picker's arena, and point into the message.
td_operation_input td_pick_handle(td_picker *picker, td_span message);
td_operation td_pick_operation(td_picker *picker, td_span message);

// Decodes the tensor, or finds the handle's. It may return TD_WOULD_BLOCK. The caller releases the
// result.
TD_MUST_USE td_code td_operation_input_resolve(td_call *call, td_context *context,
                                               const td_operation_input *input,
                                               td_tensor **out_tensor);

// Whether a client would wait for none of its outputs, even if the op is not one of ours.
bool td_operation_gives_nothing(const td_service *service, td_context *context,
                                const td_operation *operation);

// Runs it as the call's computation, keeps its outputs as handles, and adds to `reply` the fields
// that a QueueResponse and a RunComponentFunctionResponse share. It may return TD_WOULD_BLOCK or
// TD_WOULD_WAIT, and is then to be called again.
TD_MUST_USE td_code td_operation_run(td_call *call, td_context *context,
                                     const td_operation *operation, td_bytes *reply);

#endif
