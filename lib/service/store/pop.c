// A pop, and its answer: the lease, and then each item as a fetch gives it.
#include "base/limits.h"
#include "service/requests.h"
#include "service/store/queues.h"

struct pop {
  td_answer_driver driver;
  td_store *store;
  const char *name;
  bool has_confirmed; // The request has confirmed earlier items.
  bool passes_file;
  td_popped popped;
  uint64_t *ids;
  bool has_told_of_lease;
  size_t begun;   // The items whose answers have begun, and have taken over their bundles.
  td_answer item; // The answer for the current item.
  bool is_complete;
};

// If the file cannot be passed, the data is sent, which also finds any damage.
static td_code tell_of_lease(struct pop *self, td_call *call, td_outbox *outbox) {
  if (self->passes_file && !call->may_block) return TD_WOULD_BLOCK;
  Tensord__V1__Lease lease = TENSORD__V1__LEASE__INIT;
  lease.has_file = self->passes_file =
      self->passes_file && td_call_pass_file(call, self->popped.bundles[0]);
  lease.id = self->popped.lease;
  lease.deliveries = self->popped.deliveries;
  lease.n_deliveries = self->popped.count;
  Tensord__V1__Reply reply = TENSORD__V1__REPLY__INIT;
  reply.lease = &lease;
  call->has_changed = self->has_confirmed;
  self->has_told_of_lease = true;
  return td_outbox_add_message(outbox, &reply.base, &call->error);
}

static td_code pump_item(struct pop *self, td_call *call, const td_framing *framing,
                         td_outbox *outbox) {
  static const Tensord__V1__FetchRequest whole = TENSORD__V1__FETCH_REQUEST__INIT;
  if (!td_answer_has_begun(&self->item))
    TD_TRY(td_answer_begin(&self->item, call, self->popped.bundles[self->begun++], &whole,
                           self->passes_file ? TD_WITH_OFFSETS : TD_WITH_DATA));
  TD_TRY(td_answer_pump(&self->item, call, framing, outbox));
  td_answer_fini(&self->item);
  self->is_complete = self->begun == self->popped.count;
  return self->is_complete ? TD_OK : TD_HAS_MORE;
}

static td_code pump(td_answer *answer, td_call *call, const td_framing *framing,
                    td_outbox *outbox) {
  struct pop *self = (struct pop *)answer->driver;
  if (!self->has_told_of_lease) TD_TRY(tell_of_lease(self, call, outbox));
  if (td_outbox_is_full(outbox)) return TD_HAS_MORE;
  td_code code = pump_item(self, call, framing, outbox);
  answer->frame_left = self->item.frame_left;
  return code;
}

// A consumer whose pop has failed has none of the items, so they need not wait for the lease's end.
static void fini(td_answer_driver *driver) {
  struct pop *self = (struct pop *)driver;
  const td_popped *popped = &self->popped;
  td_answer_fini(&self->item);
  for (size_t i = self->begun; i < popped->count; i++)
    td_bundle_release(popped->bundles[i]);
  if (self->is_complete) return;
  td_leased items = {self->name, popped->lease, self->ids, popped->count};
  (void)!td_queue_requeue(self->store, &items, NULL);
}

// The handler may run again, and must not confirm the items twice.
static td_code confirm_earlier(td_call *call, const char *name,
                               const Tensord__V1__LeaseRequest *request) {
  if (!request || call->has_changed) return TD_OK;
  TD_TRY(td_call_check_known(call, &request->base));
  td_code code = td_call_confirm(call, name, request);
  call->has_changed = code == TD_OK || code == TD_ABORTED;
  return call->has_changed ? TD_OK : code;
}

static td_code copy_to_arena(td_call *call, const struct pop *pop, struct pop **out_copy) {
  size_t count = pop->popped.count;
  struct pop *copy = *out_copy = td_call_allocate(call, 1, sizeof *copy);
  td_bundle **bundles = td_call_allocate(call, count, sizeof *bundles);
  uint32_t *deliveries = td_call_allocate(call, count, sizeof *deliveries);
  uint64_t *ids = td_call_allocate(call, count, sizeof *ids);
  if (!copy || !bundles || !deliveries || !ids) return TD_RESOURCE_EXHAUSTED;
  *copy = *pop;
  copy->driver.inner = &copy->item;
  copy->popped.bundles = memcpy(bundles, pop->popped.bundles, count * sizeof *bundles);
  copy->popped.deliveries = memcpy(deliveries, pop->popped.deliveries, count * sizeof *deliveries);
  copy->ids = memcpy(ids, pop->ids, count * sizeof *ids);
  return TD_OK;
}

// A waiting pop may look many times, so it takes nothing of the arena until it has items.
static td_code pop(td_call *call, const td_pop_plan *plan, bool takes_file, td_answer *answer) {
  td_bundle *bundles[TD_MAX_POPPED_ITEMS];
  uint32_t deliveries[TD_MAX_POPPED_ITEMS];
  uint64_t ids[TD_MAX_POPPED_ITEMS];
  struct pop self = {.driver = {.pump = pump, .fini = fini},
                     .store = call->service->store,
                     .name = plan->name,
                     .has_confirmed = call->has_changed,
                     .popped = {.bundles = bundles, .deliveries = deliveries},
                     .ids = ids};
  TD_TRY(td_queue_pop(call->party, plan, &self.popped, &call->error));
  for (size_t i = 0; i < self.popped.count; i++)
    ids[i] = bundles[i]->version;
  self.passes_file = takes_file && self.popped.count == 1 && bundles[0]->device->lends_files &&
                     bundles[0]->size >= TD_LEAST_SIZE_IN_PLACE;
  struct pop *copy;
  td_code code = copy_to_arena(call, &self, &copy);
  if (code)
    fini(&self.driver);
  else
    answer->driver = &copy->driver;
  return code;
}

td_code td_handle_pop(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__PopRequest *request = message;
  td_pop_plan plan = {.count = request->count ? request->count : 1, .waits = request->wait_ms != 0};
  TD_TRY(td_call_queue_name(call, request->name, &plan.name));
  TD_TRY(td_call_lease_time(call, request->lease_ms, &plan.lease_ms));
  if (plan.count > TD_MAX_POPPED_ITEMS)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a pop can take at most %d items, not %zu",
                   TD_MAX_POPPED_ITEMS, plan.count);
  TD_TRY(td_call_need_party(call));
  TD_TRY(confirm_earlier(call, plan.name, request->confirm));
  td_code code = pop(call, &plan, request->takes_file && call->peer->takes_files, answer);
  return code == TD_NOT_FOUND && plan.waits ? td_call_wait(call, NULL, request->wait_ms) : code;
}
