// What a push has beyond a send: its terms, and its wait for room.
#include "base/clock.h"
#include "base/numbers.h"
#include "service/store/queues.h"

static td_code check_header(td_call *call, const Tensord__V1__SendHeader *header) {
  const Tensord__V1__Push *push = header->push;
  TD_TRY(td_call_check_known(call, &push->base));
  if (push->follows && call->has_failed)
    return td_fail(&call->error, TD_ABORTED, "the push that this one follows has failed");
  if (header->name.len == 0)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a push needs the name of its queue");
  if (header->if_absent || header->if_version || header->ttl_ms || header->expires ||
      header->keep || header->is_update || header->evictable)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "an item stays in its queue until it is confirmed, so a push cannot have a "
                   "condition or an expiry, keep versions, update, or be evictable");
  if (push->drops_oldest && !push->max_length && !push->max_size)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "to drop the oldest items, a push needs a bound on the queue's length or size");
  return TD_OK;
}

td_code td_push_read_terms(td_call *call, const Tensord__V1__SendHeader *header,
                           const td_push_terms **out_terms) {
  TD_TRY(check_header(call, header));
  const Tensord__V1__Push *push = header->push;
  td_push_terms *terms = td_call_allocate(call, 1, sizeof *terms);
  if (!terms) return TD_RESOURCE_EXHAUSTED;
  *terms = (td_push_terms){.max_length = push->max_length,
                           .max_size = push->max_size,
                           .drops_oldest = push->drops_oldest};
  if (push->wait_ms && !push->drops_oldest && (push->max_length || push->max_size))
    terms->waits_until = td_add(td_steady_now(), td_multiply((uint64_t)push->wait_ms, 1000));
  *out_terms = terms;
  return TD_OK;
}

// A push whose time is up has one last try, whoever is ahead of it.
td_code td_push_take_turn(td_call *call, const char *name, const td_push_terms *terms) {
  if (!terms->waits_until || terms->waits_until <= td_steady_now()) return TD_OK;
  TD_TRY(td_call_need_party(call));
  return td_queue_take_turn(call->party, name) ? TD_OK : td_call_sleep(call, terms->waits_until);
}

td_code td_push_go_on(td_call *call, const char *name, const td_push_terms *terms,
                      td_device *device, td_code code) {
  if (call->deed.name) call->deed.action = "push";
  if (code == TD_WOULD_BLOCK) return td_call_block_on_queue(call, name, device);
  if (code != TD_WOULD_WAIT) return code;
  TD_TRY(td_queue_await_room(call->party, name, &call->error));
  return td_call_sleep(call, terms->waits_until);
}
