// Enqueue and StreamingEnqueue. A request is read to its end before any item runs, since in
// TensorFlow malformed protobuf anywhere keeps them all from running.
#include "codec/walker.h"
#include "service/eager/contexts.h"
#include "service/grpc/methods.h"
#include "service/send.h"
#include "tensorflow/eager_service.pb-c.h"

// Fields of EnqueueRequest, QueueItem and RemoteTensorHandle.
enum { CONTEXT_ID = 1, QUEUE = 3 };
enum { NOTHING = 0, DECREF = 1, SEND_TENSOR = 3, LAST_KIND = 8 };
enum { HANDLE_OP_ID = 1, HANDLE_OUTPUT = 2 };

struct item {
  STAILQ_ENTRY(item) link;
  uint32_t kind; // The number of its last field.
  int32_t output;
  td_op op;        // It holds the tensors. A decref has only the id.
  td_error *fault; // Why a tensor is bad.
};

struct state {
  td_walker walker;
  td_arena arena;
  uint64_t context_id;
  STAILQ_HEAD(, item) items;
  struct item *last;
  size_t count;
  size_t effort; // The items and their tensors.
};

static void release_tensors(struct item *item) {
  for (size_t i = 0; i < item->op.count; i++)
    td_tensor_release(item->op.tensors[i]);
  item->op.count = 0;
}

static void forget_request(td_rpc *rpc) {
  struct state *self = rpc->state;
  for (struct item *item = STAILQ_FIRST(&self->items); item; item = STAILQ_NEXT(item, link))
    release_tensors(item);
  td_walker_fini(&self->walker);
  td_arena_fini(&self->arena);
  *self = (struct state){0};
}

// Reading

static td_code add_item(struct state *self, td_error *error) {
  self->last = td_arena_allocate(&self->arena, 1, sizeof *self->last, error);
  if (!self->last) return TD_RESOURCE_EXHAUSTED;
  *self->last = (struct item){0};
  STAILQ_INSERT_TAIL(&self->items, self->last, link);
  self->count++;
  self->effort++;
  return TD_OK;
}

// The kinds are a oneof, so the last wins.
static td_code begin_kind(td_rpc *rpc, struct item *item, const td_field *field,
                          td_treatment *treatment) {
  if (item->kind == SEND_TENSOR && field->number == SEND_TENSOR)
    return td_fail(&rpc->call.error, TD_UNIMPLEMENTED,
                   "an item's send_tensor must come in one piece");
  release_tensors(item);
  if (item->kind != field->number) *item = (struct item){.kind = field->number};
  if (item->kind == DECREF) *treatment = TD_COLLECT_FIELD;
  if (item->kind != SEND_TENSOR) return TD_OK;
  *treatment = TD_STREAM_FIELD;
  return td_send_begin_op(&rpc->call, NULL, field->value);
}

static td_code begin_field(void *context, unsigned depth, const td_field *field,
                           td_treatment *treatment) {
  td_rpc *rpc = context;
  struct state *self = rpc->state;
  if (depth > 0) {
    bool is_kind = field->type == TD_WIRE_BYTES && field->number <= LAST_KIND;
    return is_kind ? begin_kind(rpc, self->last, field, treatment) : TD_OK;
  }
  if (td_field_is(field, CONTEXT_ID, TD_WIRE_FIXED64)) self->context_id = field->value;
  if (!td_field_is(field, QUEUE, TD_WIRE_BYTES)) return TD_OK;
  *treatment = TD_ENTER_FIELD;
  return add_item(self, &rpc->call.error);
}

static td_code stream_op(void *rpc, td_span *piece) {
  return td_send_feed(&((td_rpc *)rpc)->call, NULL, piece);
}

static td_code keep_op(struct state *self, td_decoder *decoder, td_error *error) {
  td_op op;
  td_code code = td_decoder_finish(decoder, &op, error);
  if (code == TD_INVALID_ARGUMENT) {
    self->last->fault = td_arena_copy(&self->arena, error, sizeof *error, error);
    return self->last->fault ? TD_OK : TD_RESOURCE_EXHAUSTED;
  }
  TD_TRY(code);
  td_tensor **tensors = td_arena_allocate(&self->arena, op.count, sizeof(td_tensor *), error);
  const char *device = td_arena_copy(&self->arena, op.device, strlen(op.device), error);
  if (!tensors || !device) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < op.count; i++)
    tensors[i] = td_tensor_retain(op.tensors[i]);
  self->last->op = (td_op){op.id, device, tensors, op.count};
  self->effort += op.count;
  return TD_OK;
}

static td_code read_decref(td_call *call, struct item *item, td_span message) {
  if (message.size > TD_SMALL_REQUEST_SIZE && !call->may_block) return TD_WOULD_BLOCK;
  while (message.size > 0) {
    td_field field;
    TD_TRY(td_field_next(&message, TD_WALKER_LEVELS, &field, &call->error));
    if (td_field_is(&field, HANDLE_OP_ID, TD_WIRE_VARINT)) item->op.id = (int64_t)field.value;
    if (td_field_is(&field, HANDLE_OUTPUT, TD_WIRE_VARINT)) item->output = (int32_t)field.value;
  }
  return TD_OK;
}

static td_code end_field(void *context, unsigned depth, const td_field *field) {
  td_call *call = &((td_rpc *)context)->call;
  struct state *self = ((td_rpc *)context)->state;
  if (depth == 0) return TD_OK;
  return field->number == DECREF ? read_decref(call, self->last, field->bytes)
                                 : keep_op(self, call->decoder, &call->error);
}

static td_code begin_request(td_rpc *rpc, uint64_t size) {
  static const td_walker_ops ops = {begin_field, stream_op, end_field};
  struct state *self = rpc->state;
  self->arena.allocator = td_request_allocator(rpc->call.service, size);
  STAILQ_INIT(&self->items);
  td_walker_begin(&self->walker, &ops, rpc, size, self->arena.allocator);
  return TD_OK;
}

static td_code walk(td_rpc *rpc, td_span *piece) {
  return td_walker_feed(&((struct state *)rpc->state)->walker, piece, &rpc->call.error);
}

// Running

static td_code send_tensor(td_call *call, td_context *context, const struct item *item) {
  if (item->fault) return td_fail(&call->error, TD_INVALID_ARGUMENT, "%s", item->fault->message);
  if (item->op.count == 0) return TD_OK;
  td_device *device;
  TD_TRY(td_context_find_device(context, call->service->store, item->op.device, &device,
                                &call->error));
  return td_context_put(context, item->op.id, item->op.tensors, item->op.count, device,
                        &call->error);
}

static td_code run_item(td_call *call, td_context *context, const struct item *item) {
  static const char *const kinds[LAST_KIND + 1] = {
      [2] = "operation",          [4] = "register_function",
      [5] = "cleanup_function",   [6] = "sync_remote_executor_for_stream",
      [7] = "send_packed_handle", [8] = "remove_function"};
  if (item->kind == SEND_TENSOR) return send_tensor(call, context, item);
  if (item->kind == DECREF) td_context_drop(context, item->op.id, item->output);
  if (item->kind == DECREF || item->kind == NOTHING) return TD_OK;
  return td_fail(&call->error, TD_UNIMPLEMENTED,
                 "tensord takes only send_tensor and handle_to_decref in a context, and not %s",
                 kinds[item->kind]);
}

static td_code run_items(td_call *call, const struct state *self) {
  td_context *context;
  TD_TRY(td_contexts_find(call->service->contexts, self->context_id, &context, &call->error));
  td_code code = TD_OK;
  for (struct item *item = STAILQ_FIRST(&self->items); item && !code;
       item = STAILQ_NEXT(item, link))
    code = run_item(call, context, item);
  td_context_release(context);
  return code;
}

static td_code enqueue(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_call *call = &rpc->call;
  if (self->effort > TD_MANY_TENSORS && !call->may_block) return TD_WOULD_BLOCK;
  Tensorflow__Eager__QueueResponse empty = TENSORFLOW__EAGER__QUEUE_RESPONSE__INIT;
  Tensorflow__Eager__EnqueueResponse response = TENSORFLOW__EAGER__ENQUEUE_RESPONSE__INIT;
  response.queue_response =
      td_arena_allocate(&self->arena, self->count, sizeof(&empty), &call->error);
  if (!response.queue_response) return TD_RESOURCE_EXHAUSTED;
  while (response.n_queue_response < self->count)
    response.queue_response[response.n_queue_response++] = &empty;
  TD_TRY(run_items(call, self));
  TD_TRY(td_rpc_reply(rpc, &response.base));
  forget_request(rpc);
  return TD_OK;
}

static const td_intake intake = {begin_request, walk, NULL};

#define ENQUEUES                                                                                   \
  .intake = &intake, .writes = true, .state_size = sizeof(struct state), .fini = forget_request

const td_method td_enqueue_methods[] = {
    {"Enqueue", TD_OP_ENQUEUE, enqueue, ENQUEUES},
    {"StreamingEnqueue", TD_OP_ENQUEUE, enqueue, .requests = TD_CONVERSATION, ENQUEUES},
    {0},
};
