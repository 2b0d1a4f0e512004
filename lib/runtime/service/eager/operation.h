// An Operation is one op or function that a client asks this task to run on its handles.
#ifndef TD_RUNTIME_SERVICE_EAGER_OPERATION_H
#define TD_RUNTIME_SERVICE_EAGER_OPERATION_H

#include "protobuf/reader.h"
#include "runtime/service/eager/context.h"
#include "service/call.h"

// A RemoteTensorHandle, or else a serialized TensorProto.
typedef struct td_operation_input {
  td_handle_id handle;
  const char *device; // The device that holds the handle.
  td_span tensor;     // `tensor.data` is NULL if the input is a handle.
  td_dtype dtype;     // The handle's, as the client gives it.
  td_tensor *pulled;  // The value of a handle on another task; see remote_inputs.h.
} td_operation_input;

enum { TD_NO_HANDLES = -1 }; // An operation with this id has its outputs sent back, and not kept.

typedef struct td_operation {
  int64_t id;
  const char *name;
  const char *device;
  td_attrs attrs;
  td_operation_input *inputs;
  size_t input_count;
  bool is_component;
  int64_t step_id;
  // For a component function: the number of each output among those of the whole function.
  const int32_t *output_numbers;
  size_t output_number_count;
} td_operation;

// The results of both readers are in the reader's arena, and point into the message.
td_operation_input td_operation_read_handle(td_proto_reader *reader, td_span message);
td_operation td_operation_read(td_proto_reader *reader, td_span message);

// Returns whether the input is a handle on another task.
bool td_operation_input_is_elsewhere(const td_context *context, const td_operation_input *input);

// Decodes the input's tensor, or looks up its handle. May return TD_WOULD_BLOCK. The caller
// releases the result.
TD_MUST_USE td_code td_operation_input_resolve(td_call *call, td_context *context,
                                               const td_operation_input *input,
                                               td_tensor **out_tensor);

// Returns whether the operation has no outputs for a client to wait for. The answer is right even
// for an op that tensord lacks.
bool td_operation_has_no_outputs(const td_service *service, td_context *context,
                                 const td_operation *operation);

// Runs the operation as the call's computation, and keeps its outputs as handles. Adds to `reply`
// the fields that a QueueResponse and a RunComponentFunctionResponse share. After TD_WOULD_BLOCK or
// TD_WOULD_WAIT, call this function again.
TD_MUST_USE td_code td_operation_run(td_call *call, td_context *context,
                                     const td_operation *operation, td_bytes *reply);

#endif
