// Enqueue and StreamingEnqueue. Each item is done before the next begins, in an asynchronous
// context too.
#include "codec/emit.h"
#include "service/eager/contexts.h"
#include "service/eager/items.h"
#include "service/eager/step.h"
#include "service/grpc/methods.h"
#include "service/send.h"

enum { QUEUE_RESPONSE = 1 }; // The field of an EnqueueResponse.

struct state {
  td_items items;
  td_context *context; // The request's, once it is running.
  td_item *next;       // The first that has not been answered.
  td_bytes answer;     // That item's QueueResponse.
  td_bytes response;
  td_context *busy_in; // Of a stream, until it rests.
};

static bool is_stream(const td_rpc *rpc) {
  return rpc->method->requests == TD_CONVERSATION;
}

// One function for each kind of item.

static td_code do_nothing(td_rpc *rpc, td_context *context, const td_item *item) {
  (void)rpc, (void)context, (void)item;
  return TD_OK;
}

static td_code decref(td_rpc *rpc, td_context *context, const td_item *item) {
  (void)rpc;
  td_handles_drop(&context->handles, item->decref);
  return TD_OK;
}

static bool is_send(const td_operation *operation) {
  return strcmp(operation->name, "_Send") == 0;
}

// Whether its client waits for something that follows from it, and so would see it fail.
static bool is_awaited(td_rpc *rpc, td_context *context, const td_operation *operation) {
  return is_send(operation) || !td_operation_gives_nothing(rpc->call.service, context, operation);
}

static td_code sync_stream(td_rpc *rpc, td_context *context, const td_item *item) {
  (void)item;
  return td_streams_take_failure(&context->streams, &rpc->call.error);
}

// A held failure waits for a value to be read. If it failed an op with outputs instead, a client
// that gave those to a local op would say only that they are poisoned. A value that was made since
// stays failed, because numpy ignores the first error that it meets in a conversion, and tries
// again.
static td_code check_read(td_context *context, const td_operation *send, td_error *error) {
  if (send->input_count == 1 &&
      td_streams_has_failed_before(&context->streams, send->inputs->handle.op_id))
    td_handles_drop(&context->handles, send->inputs->handle);
  return td_streams_take_failure(&context->streams, error);
}

static td_code run_operation(td_rpc *rpc, td_context *context, const td_item *item) {
  td_call *call = &rpc->call;
  const td_operation *operation = &item->operation;
  if (is_stream(rpc) && !call->computation && is_send(operation))
    TD_TRY(check_read(context, operation, &call->error));
  td_code code = td_operation_run(call, context, operation, &((struct state *)rpc->state)->answer);
  if (!td_is_failure(code) || !is_stream(rpc)) return code;
  if (!is_awaited(rpc, context, operation)) {
    td_streams_hold(&context->streams, operation->id, code, &call->error);
    return TD_OK;
  }
  // A held failure may be the cause of this one, as when a variable was never assigned.
  TD_TRY(td_streams_take_failure(&context->streams, &call->error));
  return code;
}

static td_code send_tensor(td_rpc *rpc, td_context *context, const td_item *item) {
  td_call *call = &rpc->call;
  const td_op *op = &item->tensors;
  if (item->fault) return td_fail(&call->error, TD_INVALID_ARGUMENT, "%s", item->fault->message);
  if (op->count == 0) return TD_OK;
  size_t cpu;
  TD_TRY(td_context_find_device(context, call->service->store, op->device, &cpu, &call->error));
  return td_handles_put(&context->handles,
                        &(td_outputs){.op_id = op->id, .tensors = op->tensors, .count = op->count},
                        &call->error);
}

static td_code register_function(td_rpc *rpc, td_context *context, const td_item *item) {
  if (!rpc->call.may_block) return TD_WOULD_BLOCK;
  return td_definitions_add(&context->definitions, item->function.def, item->function.library,
                            item->function.is_component, &rpc->call.error);
}

static td_code clean_up(td_rpc *rpc, td_context *context, const td_item *item) {
  (void)rpc;
  td_eager_step_clean_up(context, item->step_id);
  return TD_OK;
}

// Only a function that is split over devices can use more than one part, so one is enough.
static td_code send_packed_handle(td_rpc *rpc, td_context *context, const td_item *item) {
  const td_operation *packed = &item->operation;
  td_error *error = &rpc->call.error;
  if (packed->input_count == 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "a packed handle needs at least one part");
  td_tensor *first;
  TD_TRY(td_operation_input_resolve(&rpc->call, context, packed->inputs, &first));
  td_code code =
      td_handles_put(&context->handles,
                     &(td_outputs){packed->id, &first, NULL, 1, packed->input_count > 1}, error);
  td_tensor_release(first);
  return code;
}

static td_code remove_function(td_rpc *rpc, td_context *context, const td_item *item) {
  if (!rpc->call.may_block) return TD_WOULD_BLOCK;
  td_definitions_remove(&context->definitions, item->function_name);
  return TD_OK;
}

static td_code (*const runners[TD_ITEM_KINDS])(td_rpc *, td_context *, const td_item *) = {
    [TD_ITEM_NOTHING] = do_nothing,
    [TD_ITEM_DECREF] = decref,
    [TD_ITEM_OPERATION] = run_operation,
    [TD_ITEM_SEND_TENSOR] = send_tensor,
    [TD_ITEM_REGISTER_FUNCTION] = register_function,
    [TD_ITEM_CLEANUP_FUNCTION] = clean_up,
    [TD_ITEM_SYNC] = sync_stream,
    [TD_ITEM_SEND_PACKED_HANDLE] = send_packed_handle,
    [TD_ITEM_REMOVE_FUNCTION] = remove_function,
};

// A request

static void forget_request(struct state *self) {
  td_items_fini(&self->items);
  td_context_release(self->context);
  self->context = NULL;
  td_bytes_fini(&self->answer);
  td_bytes_fini(&self->response);
}

static td_code keep_answer(struct state *self, td_error *error) {
  TD_TRY(td_append_field(&self->response, QUEUE_RESPONSE, td_bytes_span(&self->answer), error));
  td_bytes_clear(&self->answer);
  return TD_OK;
}

static td_code end_request(td_rpc *rpc) {
  forget_request(rpc->state);
  return TD_OK;
}

static int64_t op_id_of(const td_item *item) {
  if (item->kind == TD_ITEM_SEND_TENSOR) return item->tensors.id;
  bool is_op = item->kind == TD_ITEM_OPERATION || item->kind == TD_ITEM_SEND_PACKED_HANDLE;
  return is_op ? item->operation.id : 0;
}

static td_code run_items(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_call *call = &rpc->call;
  if (self->items.effort > TD_MANY_TENSORS && !call->may_block && !call->computation)
    return TD_WOULD_BLOCK;
  for (; self->next; self->next = STAILQ_NEXT(self->next, link)) {
    td_streams_note_op(&self->context->streams, op_id_of(self->next));
    TD_TRY(runners[self->next->kind](rpc, self->context, self->next));
    TD_TRY(keep_answer(self, &call->error));
  }
  return td_rpc_reply_with(rpc, td_span_of(""), td_bytes_span(&self->response), end_request);
}

static td_code enqueue(td_rpc *rpc) {
  struct state *self = rpc->state;
  TD_TRY(td_contexts_find(rpc->call.service->contexts, self->items.context_id, &self->context,
                          &rpc->call.error));
  self->next = STAILQ_FIRST(&self->items.list);
  rpc->handle = run_items;
  return TD_HAS_MORE;
}

// A stream

static void rest(td_rpc *rpc) {
  struct state *self = rpc->state;
  if (self->busy_in) td_streams_rest(&self->busy_in->streams);
  td_context_release(self->busy_in);
  self->busy_in = NULL;
}

// An unknown context is left for the handler to refuse.
static void become_busy(td_rpc *rpc, uint64_t context_id) {
  struct state *self = rpc->state;
  if (self->busy_in && self->busy_in->terms.id == context_id) return;
  rest(rpc);
  if (td_contexts_find(rpc->call.service->contexts, context_id, &self->busy_in, NULL) == TD_OK)
    td_streams_begin(&self->busy_in->streams);
}

static td_code begin_request(td_rpc *rpc, uint64_t size) {
  struct state *self = rpc->state;
  td_items_begin(&self->items, &rpc->call, size);
  self->answer.allocator = self->response.allocator = td_request_allocator(rpc->call.service, 0);
  return TD_OK;
}

static td_code feed(td_rpc *rpc, td_span *piece) {
  td_items *items = &((struct state *)rpc->state)->items;
  td_code code = td_items_feed(items, piece);
  if (is_stream(rpc) && items->has_context_id) become_busy(rpc, items->context_id);
  return code;
}

static void fini(td_rpc *rpc) {
  struct state *self = rpc->state;
  if (self->busy_in && rpc->code && rpc->code != TD_CANCELLED)
    td_streams_fail(&self->busy_in->streams, rpc->code, &rpc->call.error);
  rest(rpc);
  forget_request(self);
}

static const td_intake intake = {begin_request, feed, NULL, true};

#define ENQUEUES .intake = &intake, .writes = true, .state_size = sizeof(struct state), .fini = fini

const td_method td_enqueue_methods[] = {
    {"Enqueue", TD_OP_ENQUEUE, enqueue, ENQUEUES},
    {"StreamingEnqueue", TD_OP_ENQUEUE, enqueue, .requests = TD_CONVERSATION, .rest = rest,
     ENQUEUES},
    {0},
};
