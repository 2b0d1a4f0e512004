#include "runtime/service/pull/inbox.h"

#include "base/assert.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/text.h"

// Returns false if the inbox is closed.
static bool post(td_tensor_pull *pull) {
  td_inbox *inbox = pull->inbox;
  pthread_mutex_lock(&inbox->lock);
  bool is_open = inbox->waker.wake;
  if (is_open && !pull->is_posted) {
    pull->is_posted = true;
    TAILQ_INSERT_TAIL(&inbox->posted, pull, posted_link);
    inbox->count++;
    inbox->waker.wake(inbox->waker.context);
  }
  pthread_mutex_unlock(&inbox->lock);
  return is_open;
}

static void unpost(td_tensor_pull *pull) {
  TD_ASSERT(td_is_locked(&pull->inbox->lock));
  if (!pull->is_posted) return;
  pull->is_posted = false;
  TAILQ_REMOVE(&pull->inbox->posted, pull, posted_link);
  pull->inbox->count--;
}

static void destroy(td_tensor_pull *pull) {
  td_allocator *allocator = pull->reply.allocator;
  td_counter *count = &pull->inbox->service->metrics->pulls;
  td_pull_reply_fini(&pull->reply);
  td_outbox_fini(&pull->stream.outbox);
  td_deallocate(allocator, pull, pull->allocated);
  --*count;
}

// ClusterCoordinator tells which task has failed from the task names in a message, so the message
// names the sender and not this task.
static td_code blame(const td_pull_request *request, td_code code, td_error *error) {
  return td_wrap(error, code, "cannot pull from %s at %s", td_quote_span(request->device).text,
                 td_quote(request->address).text);
}

static void copy_request(td_tensor_pull *self, size_t message_size) {
  td_pull_request *request = &self->request;
  char *device = stpcpy(self->copies, request->address) + 1;
  uint8_t *body = mempcpy(device, request->device.data, request->device.size);
  td_store_big_endian(body, TD_GRPC_PREFIX_SIZE, message_size);
  protobuf_c_message_pack(request->message, body + TD_GRPC_PREFIX_SIZE);
  self->body = (td_span){body, TD_GRPC_PREFIX_SIZE + message_size};
  request->address = self->copies;
  request->device.data = (const uint8_t *)device;
  request->message = NULL;
}

static td_code create(td_pullers *pullers, const td_pull_request *request,
                      td_tensor_pull **out_pull, td_error *error) {
  size_t address_size = strlen(request->address);
  size_t message_size = protobuf_c_message_get_packed_size(request->message);
  uint64_t hash = td_hash(request->address, address_size, 0);
  td_inbox *inbox = &pullers->inboxes[hash % pullers->count];
  td_allocator *allocator = td_pool_allocator(inbox->service->pool);
  size_t size = sizeof(td_tensor_pull) + address_size + 1 + request->device.size +
                TD_GRPC_PREFIX_SIZE + message_size;
  td_tensor_pull *self = td_allocate(allocator, size, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_tensor_pull){
      .inbox = inbox,
      .request = *request,
      .address_hash = hash,
      .started = td_steady_now(),
      .allocated = size,
      .reply = {.allocator = allocator, .error = &self->error, .is_enqueue = request->is_enqueue}};
  copy_request(self, message_size);
  *out_pull = self; // Once the pull is posted, it may end at any time.
  td_code code = TD_OK;
  if (inbox->service->metrics->pulls++ >= TD_MAX_PULLS)
    code = td_fail(error, TD_RESOURCE_EXHAUSTED, "%d pulls are under way, which is the limit",
                   TD_MAX_PULLS);
  else if (!post(self))
    code = td_fail_stopping(error);
  if (code == TD_OK) return TD_OK;
  *out_pull = NULL;
  destroy(self);
  return code;
}

static td_code start(td_puller *puller, const td_pull_request *request, td_tensor_pull **out_pull,
                     td_error *error) {
  td_code code = create((td_pullers *)puller, request, out_pull, error);
  return code ? blame(request, code, error) : TD_OK;
}

// If the inbox is closed, the loop that closed it ends the pull.
static void cancel(td_tensor_pull *pull) {
  if (!atomic_exchange(&pull->is_cancelled, true)) post(pull);
}

td_code td_pullers_init(td_pullers *pullers, td_service *service, td_error *error) {
  size_t count = service->metrics->meter_count;
  td_inbox *inboxes = td_allocate(NULL, count * sizeof *inboxes, error);
  if (!inboxes) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++) {
    inboxes[i] = (td_inbox){.service = service,
                            .meter = &service->metrics->meters[i],
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&inboxes[i].posted);
  }
  *pullers = (td_pullers){{start, cancel}, inboxes, count};
  service->puller = &pullers->puller;
  return TD_OK;
}

void td_pullers_fini(td_pullers *pullers) {
  td_deallocate(NULL, pullers->inboxes, pullers->count * sizeof(td_inbox));
}

void td_inbox_set_waker(td_inbox *inbox, td_waker waker) {
  pthread_mutex_lock(&inbox->lock);
  inbox->waker = waker;
  pthread_mutex_unlock(&inbox->lock);
}

size_t td_inbox_count(td_inbox *inbox) {
  pthread_mutex_lock(&inbox->lock);
  size_t count = inbox->count;
  pthread_mutex_unlock(&inbox->lock);
  return count;
}

td_tensor_pull *td_inbox_take(td_inbox *inbox) {
  pthread_mutex_lock(&inbox->lock);
  td_tensor_pull *first = TAILQ_FIRST(&inbox->posted);
  if (first) unpost(first);
  pthread_mutex_unlock(&inbox->lock);
  return first;
}

td_code td_pull_repost(td_tensor_pull *pull) {
  return post(pull) ? TD_OK : td_fail_stopping(&pull->error);
}

void td_pull_end(td_tensor_pull *pull, td_code code) {
  td_inbox *inbox = pull->inbox;
  if (code) blame(&pull->request, code, &pull->error);
  td_meter_record(inbox->meter, TD_OP_PULL, code, td_steady_now() - pull->started);
  pull->request.done(pull->request.subject, code, code ? NULL : pull->tensor, &pull->error);
  pthread_mutex_lock(&inbox->lock);
  unpost(pull); // A cancellation may have posted the pull at any time until `done` returned.
  pthread_mutex_unlock(&inbox->lock);
  destroy(pull);
}
