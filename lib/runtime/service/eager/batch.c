#include "runtime/service/eager/batch.h"

#include "protobuf/writer.h"
#include "runtime/service/eager/contexts.h"
#include "runtime/service/eager/step.h"
#include "service/store/send.h"

enum { QUEUE_RESPONSE = 1 }; // The only field of an EnqueueResponse.

// One function for each kind of item.

static td_code do_nothing(td_call *call, td_batch *batch, const td_item *item) {
  (void)call, (void)batch, (void)item;
  return TD_OK;
}

static td_code decref(td_call *call, td_batch *batch, const td_item *item) {
  (void)call;
  td_handles_drop(&batch->context->handles, item->decref);
  return TD_OK;
}

static td_code sync_stream(td_call *call, td_batch *batch, const td_item *item) {
  (void)item;
  return td_failures_take(&batch->context->failures, &call->error);
}

static td_code run_operation(td_call *call, td_batch *batch, const td_item *item) {
  const td_operation *operation = &item->operation;
  if (!call->computation)
    TD_TRY(td_remote_inputs_pull(&batch->remote_inputs, call, batch->context, operation));
  return td_operation_run(call, batch->context, operation, &batch->answer);
}

static td_code send_tensor(td_call *call, td_batch *batch, const td_item *item) {
  const td_op *op = &item->tensors;
  if (item->fault) return td_fail(&call->error, TD_INVALID_ARGUMENT, "%s", item->fault->message);
  if (op->count == 0) return TD_OK;
  size_t cpu;
  TD_TRY(
      td_context_find_device(batch->context, call->service->store, op->device, &cpu, &call->error));
  return td_handles_put(&batch->context->handles,
                        &(td_outputs){.op_id = op->id, .tensors = op->tensors, .count = op->count},
                        &call->error);
}

static td_code register_function(td_call *call, td_batch *batch, const td_item *item) {
  if (!call->may_block) return TD_WOULD_BLOCK;
  return td_definitions_add(&batch->context->definitions, item->function.def,
                            item->function.library, item->function.is_component, &call->error);
}

static td_code clean_up(td_call *call, td_batch *batch, const td_item *item) {
  (void)call;
  td_eager_step_clean_up(batch->context, item->step_id);
  return TD_OK;
}

// Only a function that is split over devices could use the parts of a packed handle, and tensord
// does not split functions. So the parts are not kept, unless there is just one, which is here.
static td_code send_packed_handle(td_call *call, td_batch *batch, const td_item *item) {
  const td_operation *packed = &item->operation;
  td_error *error = &call->error;
  if (packed->input_count == 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "a packed handle needs at least one part");
  td_tensor *only = NULL;
  if (packed->input_count == 1 && !td_operation_input_is_elsewhere(batch->context, packed->inputs))
    TD_TRY(td_operation_input_resolve(call, batch->context, packed->inputs, &only));
  td_code code =
      td_handles_put(&batch->context->handles, &(td_outputs){packed->id, &only, NULL, 1}, error);
  td_tensor_release(only);
  return code;
}

static td_code remove_function(td_call *call, td_batch *batch, const td_item *item) {
  if (!call->may_block) return TD_WOULD_BLOCK;
  td_definitions_remove(&batch->context->definitions, item->function_name);
  return TD_OK;
}

static td_code (*const runners[TD_ITEM_KINDS])(td_call *, td_batch *, const td_item *) = {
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

// Running a request

void td_batch_begin(td_batch *batch, td_call *call, uint64_t size) {
  td_items_begin(&batch->items, call, size);
  batch->answer.allocator = batch->response.allocator = td_request_allocator(call->service, 0);
}

td_code td_batch_find_context(td_batch *batch, td_error *error) {
  const td_items *items = &batch->items;
  if (batch->context && batch->context->config.id == items->context_id) return TD_OK;
  td_context_release(batch->context);
  return td_contexts_find(items->call->service->contexts, items->context_id, &batch->context,
                          error);
}

td_code td_batch_start(td_batch *batch) {
  batch->next = STAILQ_FIRST(&batch->items.list);
  return td_batch_find_context(batch, &batch->items.call->error);
}

td_code td_batch_run_item(td_batch *batch) {
  td_call *call = batch->items.call;
  if (batch->items.item_count > TD_MANY_TENSORS && !call->may_block && !call->computation)
    return TD_WOULD_BLOCK;
  return runners[batch->next->kind](call, batch, batch->next);
}

td_code td_batch_end_item(td_batch *batch) {
  td_remote_inputs_fini(&batch->remote_inputs);
  TD_TRY(td_append_field(&batch->response, QUEUE_RESPONSE, td_bytes_span(&batch->answer),
                         &batch->items.call->error));
  td_bytes_clear(&batch->answer);
  batch->next = STAILQ_NEXT(batch->next, link);
  batch->is_next_noted = false;
  return TD_OK;
}

void td_batch_fini(td_batch *batch) {
  td_remote_inputs_fini(&batch->remote_inputs);
  td_items_fini(&batch->items);
  td_context_release(batch->context);
  td_bytes_fini(&batch->answer);
  td_bytes_fini(&batch->response);
}
