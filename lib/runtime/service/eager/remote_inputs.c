// A tensor is pulled by having its task run an Identity whose output is sent back. TensorFlow's
// servers answer that as tensord does.
#include "runtime/service/eager/remote_inputs.h"

#include "base/memory/allocator.h"
#include "base/text.h"
#include "protobuf/writer.h"
#include "runtime/graph/def_fields.h"
#include "runtime/service/eager/puller.h"
#include "tensor/dtype.h"
#include "tensorflow/eager_service.pb-c.h"

// The call may end before the pull. Whichever of the two ends later frees this record.
struct td_input_pull {
  td_allocator *allocator;
  td_puller *puller;
  pthread_mutex_t lock;
  td_tensor_pull *pull; // NULL once the pull has ended.
  bool is_abandoned;
  td_waker waker;
  td_tensor *tensor;
  td_code code;
  td_error cause;
};

static void destroy(struct td_input_pull *self) {
  td_tensor_release(self->tensor);
  pthread_mutex_destroy(&self->lock);
  td_deallocate(self->allocator, self, sizeof *self);
}

static void on_pulled(void *subject, td_code code, td_tensor *tensor, const td_error *cause) {
  struct td_input_pull *self = subject;
  pthread_mutex_lock(&self->lock);
  self->pull = NULL;
  self->tensor = td_tensor_retain(tensor);
  self->code = code;
  if (code) self->cause = *cause;
  bool is_abandoned = self->is_abandoned;
  if (!is_abandoned) self->waker.wake(self->waker.context);
  pthread_mutex_unlock(&self->lock);
  if (is_abandoned) destroy(self);
}

static void abandon(struct td_input_pull *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->is_abandoned = true;
  bool has_ended = !self->pull;
  if (!has_ended) self->puller->cancel(self->pull);
  pthread_mutex_unlock(&self->lock);
  if (has_ended) destroy(self);
}

// `request` lacks only its message. The Identity runs on `cpu`, wherever the tensor is.
static td_code ask(struct td_input_pull *self, td_pull_request request, uint64_t context_id,
                   const td_operation_input *input, const char *cpu, td_error *error) {
  uint8_t type[2 * TD_MAX_VARINT_SIZE];
  td_proto_writer writer = {type, 0};
  td_proto_write_number(&writer, td_attr_fields_of(TD_ATTR_TYPE)->single, input->dtype);
  Tensorflow__Eager__Operation__Attr attr = TENSORFLOW__EAGER__OPERATION__ATTR__INIT;
  attr.key = td_text_field("T");
  attr.value = (ProtobufCBinaryData){writer.size, type};

  // The handle gets no dtype, so a daemon that lacks it does not pull in its turn. If a cluster
  // gives two tasks one address, such pulls would never end.
  Tensorflow__Eager__RemoteTensorHandle handle = TENSORFLOW__EAGER__REMOTE_TENSOR_HANDLE__INIT;
  handle.op_id = input->handle.op_id;
  handle.output_num = input->handle.output;
  handle.device = td_text_field(input->device);
  Tensorflow__Eager__Operation__Input operand = TENSORFLOW__EAGER__OPERATION__INPUT__INIT;
  operand.item_case = TENSORFLOW__EAGER__OPERATION__INPUT__ITEM_REMOTE_HANDLE;
  operand.remote_handle = &handle;

  Tensorflow__Eager__Operation identity = TENSORFLOW__EAGER__OPERATION__INIT;
  identity.id = TD_NO_HANDLES;
  identity.name = td_text_field("Identity");
  identity.device = td_text_field(cpu);
  identity.n_attrs = identity.n_op_inputs = 1;
  identity.attrs = (Tensorflow__Eager__Operation__Attr *[]){&attr};
  identity.op_inputs = (Tensorflow__Eager__Operation__Input *[]){&operand};
  Tensorflow__Eager__QueueItem item = TENSORFLOW__EAGER__QUEUE_ITEM__INIT;
  item.item_case = TENSORFLOW__EAGER__QUEUE_ITEM__ITEM_OPERATION;
  item.operation = &identity;
  Tensorflow__Eager__EnqueueRequest message = TENSORFLOW__EAGER__ENQUEUE_REQUEST__INIT;
  message.context_id = context_id;
  message.n_queue = 1;
  message.queue = (Tensorflow__Eager__QueueItem *[]){&item};

  request.message = &message.base;
  pthread_mutex_lock(&self->lock);
  td_code code = self->puller->start(self->puller, &request, &self->pull, error);
  pthread_mutex_unlock(&self->lock);
  return code;
}

static td_code start(struct td_input_pull *self, td_context *context,
                     const td_operation_input *input, td_error *error) {
  td_device_spec device;
  char address[TD_MAX_TASK_ADDRESS_SIZE + 1];
  bool is_named =
      td_device_spec_parse(input->device, &device) && device.job.size <= TD_MAX_JOB_SIZE;
  pthread_mutex_lock(&context->shared->rendezvous.lock);
  const char *found = is_named ? td_cluster_find(&context->cluster, &device) : NULL;
  if (found) memcpy(address, found, strlen(found) + 1);
  td_ip origin = context->cluster.origin;
  pthread_mutex_unlock(&context->shared->rendezvous.lock);
  if (!found)
    return td_fail(error, TD_INVALID_ARGUMENT, "the cluster has no task with the device %s",
                   td_quote(input->device).text);
  td_task_name task = {.index = device.task};
  if (device.job.size) memcpy(task.job, device.job.data, device.job.size);
  td_pull_request request = {.address = address,
                             .origin = origin,
                             .device = td_span_of(input->device),
                             .method = "/tensorflow.eager.EagerService/Enqueue",
                             .is_enqueue = true,
                             .timeout_code = TD_UNAVAILABLE,
                             .done = on_pulled,
                             .subject = self};
  return ask(self, request, context->config.id, input, td_task_device_name(&task, 0).text, error);
}

static td_code create(td_call *call, td_context *context, const td_operation_input *input,
                      struct td_input_pull **out_pull) {
  td_allocator *allocator = context->shared->allocator;
  *out_pull = td_allocate(allocator, sizeof **out_pull, &call->error);
  if (!*out_pull) return TD_RESOURCE_EXHAUSTED;
  **out_pull = (struct td_input_pull){allocator, call->service->puller,
                                      .lock = PTHREAD_MUTEX_INITIALIZER, .waker = call->waker};
  return start(*out_pull, context, input, &call->error);
}

// A variable stays where it is, so its handle is not pulled. Nor is a packed handle, which this
// task holds under a device of the client's.
static bool needs_pull(td_context *context, const td_operation_input *input) {
  return !input->tensor.data && td_dtype_info_of(input->dtype) &&
         td_operation_input_is_elsewhere(context, input) &&
         !td_handles_has(&context->handles, input->handle);
}

static td_code take(td_remote_inputs *self, td_call *call, td_operation_input *input) {
  struct td_input_pull *pull = self->pull;
  pthread_mutex_lock(&pull->lock);
  bool has_ended = !pull->pull;
  pthread_mutex_unlock(&pull->lock);
  if (!has_ended) return td_call_sleep(call, UINT64_MAX);
  call->is_waiting = false;
  if (pull->code) return td_fail(&call->error, pull->code, "%s", pull->cause.message);
  input->pulled = td_tensor_retain(pull->tensor);
  self->pull = NULL;
  destroy(pull);
  return TD_OK;
}

td_code td_remote_inputs_pull(td_remote_inputs *self, td_call *call, td_context *context,
                              const td_operation *operation) {
  self->operation = operation;
  for (; self->next < operation->input_count; self->next++) {
    td_operation_input *input = &operation->inputs[self->next];
    if (!self->pull && needs_pull(context, input))
      TD_TRY(create(call, context, input, &self->pull));
    if (self->pull) TD_TRY(take(self, call, input));
  }
  return TD_OK;
}

void td_remote_inputs_fini(td_remote_inputs *self) {
  abandon(self->pull);
  for (size_t i = 0; i < self->next; i++) {
    td_tensor_release(self->operation->inputs[i].pulled);
    self->operation->inputs[i].pulled = NULL;
  }
  *self = (td_remote_inputs){0};
}
