// RunComponentFunction: this task's share of a function that its caller has split over several.
#include "base/numbers.h"
#include "service/eager/contexts.h"
#include "service/eager/operation.h"
#include "service/grpc/methods.h"

// The fields of the request. protobuf-c could not limit the nesting of its attributes.
enum { CONTEXT_ID = 1, OPERATION = 2, OUTPUT_NUMBER = 3 };

struct state {
  td_arena arena;
  td_operation operation;
  td_bytes output_numbers; // An array.
  td_context *context;
  td_follower follower;
  td_bytes response;
};

static void add_number(td_picker *picker, td_bytes *numbers, uint64_t value) {
  int32_t number = (int32_t)value;
  picker->code = td_bytes_append(numbers, &number, sizeof number, picker->error);
}

static void add_packed_numbers(td_picker *picker, td_bytes *numbers, td_span packed) {
  while (packed.size > 0 && picker->code == TD_OK) {
    uint64_t value;
    size_t size = td_varint_load(packed.data, td_min(packed.size, TD_MAX_VARINT_SIZE), &value);
    if (size == 0)
      td_pick_fail(picker, "malformed protobuf: a packed list ends inside a number");
    else
      add_number(picker, numbers, value);
    td_span_take(&packed, size);
  }
}

static td_code read_request(td_rpc *rpc, uint64_t *out_context_id) {
  struct state *self = rpc->state;
  td_span message = td_bytes_span(&rpc->message);
  td_bytes *numbers = &self->output_numbers;
  self->arena.allocator = numbers->allocator = rpc->message.allocator;
  td_picker picker = {&self->arena, &rpc->call.error, TD_OK};
  self->operation = td_pick_operation(&picker, td_pick_bytes(&picker, message, OPERATION));
  for (td_field field; td_pick_field(&picker, &message, &field);) {
    if (td_field_is(&field, CONTEXT_ID, TD_WIRE_FIXED64)) *out_context_id = field.value;
    if (td_field_is(&field, OUTPUT_NUMBER, TD_WIRE_VARINT))
      add_number(&picker, numbers, field.value);
    if (td_field_is(&field, OUTPUT_NUMBER, TD_WIRE_BYTES))
      add_packed_numbers(&picker, numbers, field.bytes);
  }
  self->operation.is_component = true;
  self->operation.output_numbers = (const int32_t *)numbers->data;
  self->operation.output_number_count = numbers->size / sizeof(int32_t);
  return picker.code == TD_INVALID_ARGUMENT ? TD_INTERNAL : picker.code; // As gRPC has it.
}

static td_code run(td_rpc *rpc) {
  struct state *self = rpc->state;
  TD_TRY(td_operation_run(&rpc->call, self->context, &self->operation, &self->response));
  return td_rpc_reply_with(rpc, td_span_of(""), td_bytes_span(&self->response), NULL);
}

// It may depend on ops that the client has sent on its stream, and not waited for.
static td_code follow_streams(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_streams *streams = &self->context->streams;
  uint64_t deadline;
  if (!td_streams_follow(streams, &self->follower, &deadline))
    return td_call_sleep(&rpc->call, deadline);
  td_streams_leave(streams, &self->follower);
  td_streams_note_op(streams, self->operation.id);
  TD_TRY(td_streams_take_failure(streams, &rpc->call.error));
  rpc->handle = run;
  return TD_HAS_MORE;
}

static td_code begin(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_call *call = &rpc->call;
  if (rpc->message.size > TD_SMALL_REQUEST_SIZE && !call->may_block) return TD_WOULD_BLOCK;
  uint64_t context_id = 0;
  TD_TRY(read_request(rpc, &context_id));
  TD_TRY(td_contexts_find(call->service->contexts, context_id, &self->context, &call->error));
  self->response.allocator = td_request_allocator(call->service, 0);
  self->follower = (td_follower){.op_id = self->operation.id, .waker = call->waker};
  rpc->handle = follow_streams;
  return TD_HAS_MORE;
}

static void fini(td_rpc *rpc) {
  struct state *self = rpc->state;
  if (self->context) td_streams_leave(&self->context->streams, &self->follower);
  td_context_release(self->context);
  td_bytes_fini(&self->response);
  td_bytes_fini(&self->output_numbers);
  td_arena_fini(&self->arena);
}

const td_method td_component_methods[] = {
    {"RunComponentFunction", TD_OP_RUN_COMPONENT, begin, .writes = true,
     .state_size = sizeof(struct state), .fini = fini},
    {0},
};
