// The requests about queues that move no data: confirm, requeue, renew, list and remove.
#include "service/store/queues.h"

#include "base/limits.h"
#include "base/numbers.h"
#include "service/authorize.h"
#include "service/requests.h"
#include "tensor/names.h"

enum { DEFAULT_LEASE_MILLISECONDS = 60000, LIST_PAGE_ENTRIES = 256 };

td_code td_call_need_party(td_call *call) {
  if (call->party) return TD_OK;
  return td_party_create(call->service->store, call->waker, &call->party, &call->error);
}

td_code td_call_block_on_queue(td_call *call, const char *name, td_device *device) {
  td_call_choose_lane(call, TD_TO_WRITE,
                      device ? device : td_queue_device(call->service->store, name));
  return TD_WOULD_BLOCK;
}

td_code td_call_queue_name(td_call *call, ProtobufCBinaryData field, const char **out_name) {
  TD_TRY(td_call_text(call, field, out_name));
  td_code code = td_check_bundle_name(*out_name, &call->error);
  return code ? td_wrap(&call->error, code, "a queue is named as a bundle is") : TD_OK;
}

td_code td_call_lease_time(td_call *call, uint64_t lease_ms, uint64_t *out_lease_ms) {
  *out_lease_ms = lease_ms ? lease_ms : DEFAULT_LEASE_MILLISECONDS;
  if (lease_ms <= TD_MAX_LEASE_MILLISECONDS) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "a lease can be at most an hour; renew it to keep an item for longer");
}

// Leases

static td_code read_items(td_call *call, const char *name, const Tensord__V1__LeaseRequest *request,
                          td_leased *out_items) {
  *out_items = (td_leased){name, request->lease, request->items, request->n_items};
  if (request->lease && request->n_items > 0 && request->n_items <= TD_MAX_POPPED_ITEMS)
    return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "the request needs a lease's id, and the ids of 1 to %d items",
                 TD_MAX_POPPED_ITEMS);
}

td_code td_call_confirm(td_call *call, const char *name, const Tensord__V1__LeaseRequest *request) {
  td_leased items;
  TD_TRY(read_items(call, name, request, &items));
  td_code code = td_queue_confirm(call->service->store, &items, call->may_block, &call->error);
  return code == TD_WOULD_BLOCK ? td_call_block_on_queue(call, name, NULL) : code;
}

td_code td_handle_confirm(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__LeaseRequest *request = message;
  const char *name;
  TD_TRY(td_call_queue_name(call, request->name, &name));
  return td_call_confirm(call, name, request);
}

td_code td_handle_requeue(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__LeaseRequest *request = message;
  const char *name;
  td_leased items;
  TD_TRY(td_call_queue_name(call, request->name, &name));
  TD_TRY(read_items(call, name, request, &items));
  return td_queue_requeue(call->service->store, &items, &call->error);
}

td_code td_handle_renew(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__LeaseRequest *request = message;
  const char *name;
  td_leased items;
  uint64_t lease_ms;
  TD_TRY(td_call_queue_name(call, request->name, &name));
  TD_TRY(read_items(call, name, request, &items));
  TD_TRY(td_call_lease_time(call, request->lease_ms, &lease_ms));
  return td_queue_renew(call->service->store, &items, lease_ms, &call->error);
}

// Whole queues

td_code td_handle_remove_queue(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const char *name;
  TD_TRY(td_call_queue_name(call, ((const Tensord__V1__RemoveQueueRequest *)message)->name, &name));
  if (!call->may_block) return td_call_block_on_queue(call, name, NULL);
  return td_queue_remove(call->service->store, name, &call->error);
}

struct listing {
  td_call *call;
  size_t limit;
  td_code code;
};

static bool add_to_listing(void *context, const char *name, const td_queue_figures *figures) {
  struct listing *self = context;
  Tensord__V1__Reply *reply = &self->call->reply;
  reply->more_queues = reply->n_queues == self->limit;
  if (reply->more_queues) return false;
  Tensord__V1__QueueInfo *info = reply->queues[reply->n_queues++];
  if (figures->device) info->device = td_text_field(td_device_name(figures->device));
  info->length = figures->length;
  info->size = figures->size;
  info->leased = figures->leased;
  info->waiting_producers = figures->waiting_producers;
  info->waiting_consumers = figures->waiting_consumers;
  info->pushed = figures->pushed;
  info->confirmed = figures->confirmed;
  info->returned = figures->returned;
  info->dropped = figures->dropped;
  self->code = td_call_copy_text(self->call, name, &info->name);
  return self->code == TD_OK;
}

td_code td_handle_list_queues(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__ListRequest *request = message;
  const char *prefix;
  const char *after;
  td_prefixes readable;
  TD_TRY(td_call_text(call, request->prefix, &prefix));
  TD_TRY(td_call_text(call, request->after, &after));
  TD_TRY(td_call_authorize_prefix(call, &prefix, &readable));
  struct listing self = {call, .limit = request->limit ? td_min(request->limit, LIST_PAGE_ENTRIES)
                                                       : LIST_PAGE_ENTRIES};
  call->reply.queues = td_messages_create(&tensord__v1__queue_info__descriptor, self.limit,
                                          &call->arena, &call->error);
  if (!call->reply.queues) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < readable.count && !self.code && !call->reply.more_queues; i++)
    td_queue_list(call->service->store, readable.items[i], after, add_to_listing, &self);
  return self.code;
}
