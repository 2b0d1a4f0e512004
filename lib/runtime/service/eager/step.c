// The rendezvous table's lock guards all of the mutable state in this file.
#include "runtime/service/eager/step.h"

#include "base/assert.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/text.h"
#include "runtime/service/bridge.h"
#include "runtime/service/eager/puller.h"

enum { MAX_KEY_SIZE = 16 << 10 }; // The longest rendezvous key that a pull may send.

// A _Recv that waits for its tensor.
struct pending_recv {
  LIST_ENTRY(pending_recv) link;
  struct td_eager_step *step;
  td_recv_callback *arrive;
  void *subject;
  td_tensor_pull *pull; // NULL if the sender is in this daemon.
  td_rendezvous_waiter waiter;
};

struct td_eager_step {
  td_environment environment;
  td_store_bridge bridge;
  td_rendezvous rendezvous;
  td_context *context;
  td_puller *puller;
  int64_t id;
  bool is_shared;
  td_full_name device;
  LIST_ENTRY(td_eager_step) link;
  LIST_HEAD(, pending_recv) pending_recvs;
  // Set when the step is aborted. A thread that sees a failure here may read `cause`.
  _Atomic td_code code;
  td_error cause;
};

static struct td_eager_step *step_of(td_rendezvous *rendezvous) {
  return (struct td_eager_step *)((char *)rendezvous - offsetof(struct td_eager_step, rendezvous));
}

static td_rendezvous_table *table_of(const struct td_eager_step *step) {
  return &step->context->shared->rendezvous;
}

static td_code check_running(td_rendezvous *rendezvous, td_error *error) {
  const struct td_eager_step *self = step_of(rendezvous);
  td_code code = self->code;
  if (code) *error = self->cause;
  return code;
}

static td_code send_tensor(td_rendezvous *rendezvous, const char *key, td_tensor *tensor,
                           td_error *error) {
  struct td_eager_step *self = step_of(rendezvous);
  td_rendezvous_table *table = table_of(self);
  pthread_mutex_lock(&table->lock);
  td_code code = check_running(rendezvous, error);
  if (code == TD_OK)
    code = td_rendezvous_table_send(table, self->context, self->id, key, tensor, error);
  pthread_mutex_unlock(&table->lock);
  return code;
}

// Receiving

// Completes a _Recv and frees its record. The step outlives this call, because releasing a step
// takes the lock that is held here.
static void complete_recv(void *subject, td_code code, td_tensor *tensor, const td_error *cause) {
  TD_ASSERT(td_is_locked(&table_of(((struct pending_recv *)subject)->step)->lock));
  struct pending_recv *pending = subject;
  const struct td_eager_step *step = pending->step;
  LIST_REMOVE(pending, link);
  if (step->code)
    pending->arrive(pending->subject, step->code, NULL, &step->cause);
  else
    pending->arrive(pending->subject, code, tensor, cause);
  td_deallocate(table_of(step)->allocator, pending, sizeof *pending);
}

static void on_pulled(void *pending, td_code code, td_tensor *tensor, const td_error *cause) {
  td_rendezvous_table *table = table_of(((struct pending_recv *)pending)->step);
  pthread_mutex_lock(&table->lock);
  complete_recv(pending, code, tensor, cause);
  pthread_mutex_unlock(&table->lock);
}

// Chooses the code for a pull that times out. A worker that was only paused will receive this
// failure from the ps. ClusterCoordinator blames an UNAVAILABLE on the ps that returned it, but
// after CANCELLED it runs the step again.
static td_code timeout_code(const char *key) {
  const char *receiver = (const char *)td_key_split(key).receiver.data;
  bool is_from_worker_to_ps =
      td_starts_with(key, "/job:worker/") && td_starts_with(receiver, "/job:ps/");
  return is_from_worker_to_ps ? TD_CANCELLED : TD_UNAVAILABLE;
}

// The request has no request_id, so the peer keeps no copy of its reply and needs no
// acknowledgement.
static td_code start_pull(struct pending_recv *pending, const char *sender,
                          const td_device_spec *device, const char *key, td_error *error) {
  const struct td_eager_step *step = pending->step;
  Tensorflow__RecvTensorRequest message = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
  message.step_id = step->id;
  message.rendezvous_key = td_text_field(key);
  if (message.rendezvous_key.len > MAX_KEY_SIZE)
    return td_fail(error, TD_INVALID_ARGUMENT, "the rendezvous key has %zu bytes; the limit is %d",
                   message.rendezvous_key.len, MAX_KEY_SIZE);
  td_pull_request request = {.address = td_cluster_find(&step->context->cluster, device),
                             .origin = step->context->cluster.origin,
                             .device = td_span_of(sender),
                             .method = "/tensorflow.WorkerService/RecvTensor",
                             .message = &message.base,
                             .timeout_code = timeout_code(key),
                             .done = on_pulled,
                             .subject = pending};
  if (!request.address)
    return td_fail(error, TD_INVALID_ARGUMENT, "the cluster has no task with the device %s",
                   td_quote(sender).text);
  return step->puller->start(step->puller, &request, &pending->pull, error);
}

static td_code await(struct pending_recv *pending, const char *key, td_error *error) {
  TD_ASSERT(td_is_locked(&table_of(pending->step)->lock));
  struct td_eager_step *step = pending->step;
  TD_TRY(check_running(&step->rendezvous, error));
  char sender[TD_MAX_NAME_SIZE + 1];
  td_span name = td_key_split(key).sender;
  td_device_spec device;
  if (!td_device_span_parse(name, sender, &device))
    return td_fail(error, TD_INVALID_ARGUMENT, "the sender, %s, is no device",
                   td_quote_span(name).text);
  bool is_here = td_task_may_have(&step->context->config.task, &device);
  if (!is_here) TD_TRY(start_pull(pending, sender, &device, key, error));
  LIST_INSERT_HEAD(&step->pending_recvs, pending, link);
  pending->waiter =
      (td_rendezvous_waiter){{.step_id = step->id, .key = key}, complete_recv, .subject = pending};
  if (is_here) td_rendezvous_table_recv(table_of(step), &pending->waiter);
  return TD_OK;
}

static td_code receive_tensor(td_rendezvous *rendezvous, const char *key, td_recv_callback *arrive,
                              void *subject, td_error *error) {
  struct td_eager_step *self = step_of(rendezvous);
  td_rendezvous_table *table = table_of(self);
  struct pending_recv *pending = td_allocate(table->allocator, sizeof *pending, error);
  if (!pending) return TD_RESOURCE_EXHAUSTED;
  *pending = (struct pending_recv){.step = self, .arrive = arrive, .subject = subject};
  pthread_mutex_lock(&table->lock);
  td_code code = await(pending, key, error);
  pthread_mutex_unlock(&table->lock);
  if (code) td_deallocate(table->allocator, pending, sizeof *pending);
  return code;
}

// Ending

static void abort_locked(struct td_eager_step *self, td_code code, const td_error *cause) {
  TD_ASSERT(td_is_locked(&table_of(self)->lock));
  if (self->code) return;
  self->cause = *cause;
  self->code = code;
  for (struct pending_recv *at = LIST_FIRST(&self->pending_recvs), *next; at; at = next) {
    next = LIST_NEXT(at, link);
    if (at->pull)
      self->puller->cancel(at->pull);
    else if (td_rendezvous_table_cancel(table_of(self), &at->waiter))
      complete_recv(at, code, NULL, cause);
  }
  if (!self->is_shared) td_rendezvous_table_end_step(table_of(self), self->id, code, cause);
}

static void abort_step(td_rendezvous *rendezvous, td_code code, const td_error *cause) {
  struct td_eager_step *self = step_of(rendezvous);
  pthread_mutex_lock(&table_of(self)->lock);
  abort_locked(self, code, cause);
  pthread_mutex_unlock(&table_of(self)->lock);
}

void td_eager_steps_abort(td_context *context, td_code code, const td_error *cause) {
  TD_ASSERT(td_is_locked(&context->shared->rendezvous.lock));
  for (struct td_eager_step *at = LIST_FIRST(&context->steps); at; at = LIST_NEXT(at, link))
    abort_locked(at, code, cause);
}

void td_eager_step_clean_up(td_context *context, int64_t step_id) {
  static const td_error cause = {"the step is over"};
  td_rendezvous_table *table = &context->shared->rendezvous;
  pthread_mutex_lock(&table->lock);
  for (struct td_eager_step *at = LIST_FIRST(&context->steps); at; at = LIST_NEXT(at, link)) {
    if (at->id == step_id) abort_locked(at, TD_CANCELLED, &cause);
  }
  td_rendezvous_table_end_step(table, step_id, TD_CANCELLED, &cause);
  pthread_mutex_unlock(&table->lock);
}

td_code td_eager_step_create(const td_call *call, td_context *context, size_t cpu,
                             const int64_t *step_id, const td_environment **out_environment,
                             td_error *error) {
  struct td_eager_step *self = td_allocate(context->shared->allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self =
      (struct td_eager_step){.rendezvous = {send_tensor, receive_tensor, abort_step, check_running},
                             .context = td_context_retain(context),
                             .puller = call->service->puller,
                             .id = step_id ? *step_id : (int64_t)context->config.id,
                             .is_shared = !step_id,
                             .device = td_task_device_name(&context->config.task, cpu)};
  self->environment = td_store_bridge_init(&self->bridge, call);
  self->environment.device = self->device.text;
  self->environment.rendezvous = &self->rendezvous;
  self->environment.variables = context->variables;
  pthread_mutex_lock(&table_of(self)->lock);
  LIST_INSERT_HEAD(&context->steps, self, link);
  if (context->is_closed) self->code = td_context_fail_unknown(context->config.id, &self->cause);
  pthread_mutex_unlock(&table_of(self)->lock);
  *out_environment = &self->environment;
  return TD_OK;
}

void td_eager_step_release(const td_environment *environment) {
  struct td_eager_step *self = (struct td_eager_step *)environment;
  td_context *context = self->context;
  pthread_mutex_lock(&table_of(self)->lock);
  LIST_REMOVE(self, link);
  pthread_mutex_unlock(&table_of(self)->lock);
  td_store_bridge_fini(&self->bridge);
  td_deallocate(context->shared->allocator, self, sizeof *self);
  td_context_release(context);
}
