// Everything here that changes is under the lock of the parcels.
#include "service/eager/step.h"

#include "base/allocator.h"
#include "base/limits.h"
#include "base/text.h"
#include "service/eager/puller.h"

// A _Recv that waits.
struct receipt {
  LIST_ENTRY(receipt) link;
  struct td_eager_step *step;
  td_arrival *arrive;
  void *subject;
  td_tensor_pull *pull; // If this is NULL, the sender is in this daemon.
  td_parcel_claim claim;
};

struct td_eager_step {
  td_environment environment;
  td_rendezvous rendezvous;
  td_context *context;
  td_puller *puller;
  int64_t id;
  bool is_shared;
  td_full_name device;
  LIST_ENTRY(td_eager_step) link;
  LIST_HEAD(, receipt) receipts;
  _Atomic td_code code; // Once it has been aborted. Whoever sees it may read the cause.
  td_error cause;
};

static struct td_eager_step *step_of(td_rendezvous *rendezvous) {
  return (struct td_eager_step *)((char *)rendezvous - offsetof(struct td_eager_step, rendezvous));
}

static td_parcels *parcels_of(const struct td_eager_step *step) {
  return &step->context->commons->parcels;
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
  td_parcels *parcels = parcels_of(self);
  pthread_mutex_lock(&parcels->lock);
  td_code code = check_running(rendezvous, error);
  if (code == TD_OK) code = td_parcels_post(parcels, self->context, self->id, key, tensor, error);
  pthread_mutex_unlock(&parcels->lock);
  return code;
}

// Receiving

// The step outlives this, since its release needs the lock.
static void settle(void *subject, td_code code, td_tensor *tensor, const td_error *cause) {
  struct receipt *receipt = subject;
  const struct td_eager_step *step = receipt->step;
  LIST_REMOVE(receipt, link);
  if (step->code)
    receipt->arrive(receipt->subject, step->code, NULL, &step->cause);
  else
    receipt->arrive(receipt->subject, code, tensor, cause);
  td_deallocate(parcels_of(step)->allocator, receipt, sizeof *receipt);
}

static void on_pulled(void *receipt, td_code code, td_tensor *tensor, const td_error *cause) {
  td_parcels *parcels = parcels_of(((struct receipt *)receipt)->step);
  pthread_mutex_lock(&parcels->lock);
  settle(receipt, code, tensor, cause);
  pthread_mutex_unlock(&parcels->lock);
}

static td_code start_pull(struct receipt *receipt, const char *sender, const td_device_spec *device,
                          const char *key, td_error *error) {
  const struct td_eager_step *step = receipt->step;
  td_pull_request request = {.address = td_cluster_find(&step->context->cluster, device),
                             .origin = step->context->cluster.origin,
                             .step_id = step->id,
                             .key = key,
                             .done = on_pulled,
                             .subject = receipt};
  if (!request.address)
    return td_fail(error, TD_INVALID_ARGUMENT, "the cluster has no task with the device %s",
                   td_quote(sender).text);
  return step->puller->start(step->puller, &request, &receipt->pull, error);
}

static td_code await(struct receipt *receipt, const char *key, td_error *error) {
  struct td_eager_step *step = receipt->step;
  TD_TRY(check_running(&step->rendezvous, error));
  char sender[TD_MAX_NAME_SIZE + 1];
  td_span name = td_key_split(key).sender;
  td_device_spec device;
  if (!td_device_span_parse(name, sender, &device))
    return td_fail(error, TD_INVALID_ARGUMENT, "the sender, %s, is no device",
                   td_quote_span(name).text);
  bool is_here = td_task_may_have(&step->context->terms.task, &device);
  if (!is_here) TD_TRY(start_pull(receipt, sender, &device, key, error));
  LIST_INSERT_HEAD(&step->receipts, receipt, link);
  receipt->claim = (td_parcel_claim){{.step_id = step->id, .key = key}, settle, .subject = receipt};
  if (is_here) td_parcels_claim(parcels_of(step), &receipt->claim);
  return TD_OK;
}

static td_code receive_tensor(td_rendezvous *rendezvous, const char *key, td_arrival *arrive,
                              void *subject, td_error *error) {
  struct td_eager_step *self = step_of(rendezvous);
  td_parcels *parcels = parcels_of(self);
  struct receipt *receipt = td_allocate(parcels->allocator, sizeof *receipt, error);
  if (!receipt) return TD_RESOURCE_EXHAUSTED;
  *receipt = (struct receipt){.step = self, .arrive = arrive, .subject = subject};
  pthread_mutex_lock(&parcels->lock);
  td_code code = await(receipt, key, error);
  pthread_mutex_unlock(&parcels->lock);
  if (code) td_deallocate(parcels->allocator, receipt, sizeof *receipt);
  return code;
}

// Ending

static void abort_locked(struct td_eager_step *self, td_code code, const td_error *cause) {
  if (self->code) return;
  self->cause = *cause;
  self->code = code;
  for (struct receipt *at = LIST_FIRST(&self->receipts), *next; at; at = next) {
    next = LIST_NEXT(at, link);
    if (at->pull)
      self->puller->cancel(at->pull);
    else if (td_parcels_withdraw(parcels_of(self), &at->claim))
      settle(at, code, NULL, cause);
  }
  if (!self->is_shared) td_parcels_end_step(parcels_of(self), self->id, code, cause);
}

static void abort_step(td_rendezvous *rendezvous, td_code code, const td_error *cause) {
  struct td_eager_step *self = step_of(rendezvous);
  pthread_mutex_lock(&parcels_of(self)->lock);
  abort_locked(self, code, cause);
  pthread_mutex_unlock(&parcels_of(self)->lock);
}

void td_eager_steps_abort(td_context *context, td_code code, const td_error *cause) {
  for (struct td_eager_step *at = LIST_FIRST(&context->steps); at; at = LIST_NEXT(at, link))
    abort_locked(at, code, cause);
}

void td_eager_step_clean_up(td_context *context, int64_t step_id) {
  static const td_error cause = {"the step is over"};
  td_parcels *parcels = &context->commons->parcels;
  pthread_mutex_lock(&parcels->lock);
  for (struct td_eager_step *at = LIST_FIRST(&context->steps); at; at = LIST_NEXT(at, link)) {
    if (at->id == step_id) abort_locked(at, TD_CANCELLED, &cause);
  }
  td_parcels_end_step(parcels, step_id, TD_CANCELLED, &cause);
  pthread_mutex_unlock(&parcels->lock);
}

td_code td_eager_step_create(const td_service *service, td_context *context, size_t cpu,
                             const int64_t *step_id, const td_environment **out_environment,
                             td_error *error) {
  struct td_eager_step *self = td_allocate(context->commons->allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self =
      (struct td_eager_step){.environment = service->environment,
                             .rendezvous = {send_tensor, receive_tensor, abort_step, check_running},
                             .context = td_context_retain(context),
                             .puller = service->puller,
                             .id = step_id ? *step_id : (int64_t)context->terms.id,
                             .is_shared = !step_id,
                             .device = td_task_device_name(&context->terms.task, cpu)};
  self->environment.device = self->device.text;
  self->environment.rendezvous = &self->rendezvous;
  self->environment.variables = context->variables;
  pthread_mutex_lock(&parcels_of(self)->lock);
  LIST_INSERT_HEAD(&context->steps, self, link);
  if (context->is_closed) self->code = td_context_fail_unknown(context->terms.id, &self->cause);
  pthread_mutex_unlock(&parcels_of(self)->lock);
  *out_environment = &self->environment;
  return TD_OK;
}

void td_eager_step_release(const td_environment *environment) {
  struct td_eager_step *self = (struct td_eager_step *)environment;
  td_context *context = self->context;
  pthread_mutex_lock(&parcels_of(self)->lock);
  LIST_REMOVE(self, link);
  pthread_mutex_unlock(&parcels_of(self)->lock);
  td_deallocate(context->commons->allocator, self, sizeof *self);
  td_context_release(context);
}
