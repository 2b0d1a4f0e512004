#include "runtime/service/eager/operation.h"

#include <inttypes.h>

#include "base/text.h"
#include "codec/tensor_proto.h"
#include "runtime/graph/def_read.h"
#include "runtime/graph/def_write.h"
#include "runtime/graph/registry.h"
#include "runtime/service/eager/outputless.h"
#include "runtime/service/eager/step.h"
#include "runtime/service/functions/computation.h"
#include "runtime/service/functions/table.h"

// The fields of Operation, of its Input, of RemoteTensorHandle and of the responses.
enum { ID = 1, NAME = 2, ATTRS = 5, DEVICE = 6, IS_COMPONENT = 7, STEP_ID = 8, INPUTS = 10 };
enum { INPUT_HANDLE = 1, INPUT_TENSOR = 2 };
enum { HANDLE_OP_ID = 1, HANDLE_OUTPUT = 2, HANDLE_DEVICE = 3, HANDLE_DTYPE = 5 };
enum { RESPONSE_SHAPE = 1, RESPONSE_TENSOR = 2 };

td_operation_input td_operation_read_handle(td_proto_reader *reader, td_span message) {
  td_operation_input input = {.device = td_proto_read_text(reader, message, HANDLE_DEVICE)};
  input.handle.op_id = (int64_t)td_proto_read_varint(reader, message, HANDLE_OP_ID);
  input.handle.output = (int32_t)td_proto_read_varint(reader, message, HANDLE_OUTPUT);
  input.dtype = (td_dtype)td_proto_read_varint(reader, message, HANDLE_DTYPE);
  return input;
}

td_operation td_operation_read(td_proto_reader *reader, td_span message) {
  td_operation operation = {.name = td_proto_read_text(reader, message, NAME)};
  operation.id = (int64_t)td_proto_read_varint(reader, message, ID);
  operation.device = td_proto_read_text(reader, message, DEVICE);
  operation.attrs = td_attrs_read(reader, message, ATTRS);
  operation.is_component = td_proto_read_varint(reader, message, IS_COMPONENT) != 0;
  operation.step_id = (int64_t)td_proto_read_varint(reader, message, STEP_ID);
  td_operation_input *inputs = td_proto_reader_allocate_repeated(
      reader, message, INPUTS, sizeof *inputs, &operation.input_count);
  td_span input;
  for (size_t i = 0;
       i < operation.input_count && td_proto_read_next(reader, &message, INPUTS, &input); i++) {
    inputs[i] = td_operation_read_handle(reader, td_proto_read_bytes(reader, input, INPUT_HANDLE));
    inputs[i].tensor = td_proto_read_bytes(reader, input, INPUT_TENSOR);
  }
  operation.inputs = inputs;
  return operation;
}

// Starting

bool td_operation_input_is_elsewhere(const td_context *context, const td_operation_input *input) {
  td_device_spec device;
  return td_device_spec_parse(input->device, &device) &&
         !td_task_may_have(&context->config.task, &device);
}

static td_code fail_missing(td_context *context, const td_operation_input *input, td_error *error) {
  if (td_operation_input_is_elsewhere(context, input))
    return td_fail(error, TD_UNIMPLEMENTED, "an input is on %s, but " TD_CANNOT_SPLIT,
                   td_quote(input->device).text);
  td_code code = td_failures_last(&context->failures, error);
  if (code)
    return td_wrap(error, code,
                   "the handle %" PRId64 ":%d does not exist, perhaps since this failed",
                   input->handle.op_id, input->handle.output);
  return td_fail(error, TD_INVALID_ARGUMENT, "the handle %" PRId64 ":%d does not exist%s",
                 input->handle.op_id, input->handle.output,
                 context->has_joined_late ? ", perhaps since the daemon has restarted" : "");
}

td_code td_operation_input_resolve(td_call *call, td_context *context,
                                   const td_operation_input *input, td_tensor **out_tensor) {
  if (input->tensor.data) // A TensorProto of a few bytes can ask for a large fill.
    return call->may_block ? td_tensor_decode_any(input->tensor, context->shared->allocator,
                                                  out_tensor, &call->error)
                           : TD_WOULD_BLOCK;
  *out_tensor = input->pulled ? td_tensor_retain(input->pulled)
                              : td_handles_find(&context->handles, input->handle);
  if (*out_tensor) return TD_OK;
  if (!td_handles_has(&context->handles, input->handle))
    return fail_missing(context, input, &call->error);
  return td_fail(&call->error, TD_UNIMPLEMENTED,
                 "an input is packed from several devices, but " TD_CANNOT_SPLIT);
}

static bool calls_functions(td_attrs attrs) {
  for (size_t i = 0; i < attrs.count; i++) {
    if (attrs.items[i].kind == TD_ATTR_FUNC) return true;
  }
  return false;
}

// Most ops are instantiated on every call and not cached: that takes only microseconds, and each
// _Send has different attributes.
static td_code find_function(td_call *call, td_context *context, const td_operation *operation,
                             td_function **out_function) {
  td_runtime runtime = td_functions_runtime(call->service->functions);
  if (td_registry_is_plain(runtime.registry, operation->name) &&
      !calls_functions(operation->attrs)) {
    td_function_options options = {
        .struct_size = sizeof options, .name = operation->name, .attrs = operation->attrs};
    return td_function_create(runtime.executor, &options, out_function, &call->error);
  }
  *out_function = td_definitions_find(&context->definitions, operation->name, operation->attrs);
  if (*out_function) return TD_OK;
  if (!call->may_block) return TD_WOULD_BLOCK;
  return td_definitions_instantiate(
      &context->definitions, runtime.executor, operation->name, operation->attrs,
      operation->is_component ? NULL : &context->config.task, out_function, &call->error);
}

static td_code start_with(td_call *call, td_context *context, const td_operation *operation,
                          td_tensor **args, td_computation_plan *plan) {
  size_t cpu;
  TD_TRY(
      td_context_find_device(context, call->service->store, operation->device, &cpu, &call->error));
  TD_TRY(find_function(call, context, operation, &plan->function));
  for (; plan->arg_count < operation->input_count; plan->arg_count++)
    TD_TRY(td_operation_input_resolve(call, context, &operation->inputs[plan->arg_count],
                                      &args[plan->arg_count]));
  TD_TRY(td_eager_step_create(call, context, cpu,
                              operation->is_component ? &operation->step_id : NULL,
                              &plan->environment, &call->error));
  td_code code = td_computation_start(plan, &call->computation, &call->error);
  return code ? td_wrap(&call->error, code, "%s", td_quote(operation->name).text) : TD_OK;
}

static td_code start(td_call *call, td_context *context, const td_operation *operation) {
  td_tensor **args = td_call_allocate(call, operation->input_count, sizeof(td_tensor *));
  if (!args) return TD_RESOURCE_EXHAUSTED;
  td_computation_plan plan = {.allocator = context->shared->allocator,
                              .args = args,
                              .waker = call->waker,
                              .release = td_eager_step_release};
  td_code code = start_with(call, context, operation, args, &plan);
  for (size_t i = 0; i < plan.arg_count; i++)
    td_tensor_release(args[i]);
  td_function_release(plan.function);
  return code;
}

// Finishing

// A TensorFlow client crashes unless each output has a shape.
static void put_outputs(td_proto_writer *out, const td_outputs *outputs) {
  for (size_t i = 0; i < outputs->count; i++) {
    td_view view = td_tensor_view(outputs->tensors[i]);
    bool is_sent = outputs->op_id == TD_NO_HANDLES;
    size_t start = td_proto_write_begin(out, is_sent ? RESPONSE_TENSOR : RESPONSE_SHAPE);
    if (is_sent)
      td_proto_write_tensor(out, &view);
    else
      td_proto_write_shape(out, &(td_attr_value){.shape = {(int64_t)view.rank, view.dims}});
    td_proto_write_end(out, start);
  }
}

static td_code finish(td_call *call, td_context *context, const td_operation *operation,
                      td_bytes *reply) {
  td_bundle_parts results;
  TD_TRY(td_computation_results(call->computation, &results, &call->error));
  td_outputs outputs = {operation->id, results.tensors, operation->output_numbers, results.count};
  if (outputs.numbers && operation->output_number_count != outputs.count)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "%s has %zu outputs, but the call numbers %zu", td_quote(operation->name).text,
                   outputs.count, operation->output_number_count);
  td_proto_writer measured = {0};
  put_outputs(&measured, &outputs);
  if (measured.size > TD_SMALL_REQUEST_SIZE && !call->may_block) return TD_WOULD_BLOCK;
  TD_TRY(td_bytes_reserve(reply, measured.size, &call->error));
  if (outputs.op_id != TD_NO_HANDLES)
    TD_TRY(td_handles_put(&context->handles, &outputs, &call->error));
  td_proto_writer written = {reply->data, reply->size};
  put_outputs(&written, &outputs);
  reply->size = written.size;
  return TD_OK;
}

td_code td_operation_run(td_call *call, td_context *context, const td_operation *operation,
                         td_bytes *reply) {
  if (!call->computation) TD_TRY(start(call, context, operation));
  if (!td_computation_is_done(call->computation)) return td_call_sleep(call, UINT64_MAX);
  td_code code = finish(call, context, operation, reply);
  if (code == TD_WOULD_BLOCK) return code;
  td_computation_abandon(call->computation);
  call->computation = NULL;
  call->is_waiting = false; // The metrics count the time as work, not as waiting.
  return code;
}

bool td_operation_has_no_outputs(const td_service *service, td_context *context,
                                 const td_operation *operation) {
  const td_op_def *op =
      td_registry_find_op(td_functions_runtime(service->functions).registry, operation->name);
  if (op) return op->outputs.count == 0;
  return td_definitions_has_no_outputs(&context->definitions, operation->name) ||
         td_is_outputless_op(operation->name);
}
