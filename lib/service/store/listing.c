// The requests that are answered with summaries of bundles: list, history and watch.
#include "service/store/listing.h"

#include "base/limits.h"
#include "base/numbers.h"
#include "service/authorize.h"
#include "service/requests.h"
#include "tensor/names.h"

enum { LIST_PAGE_ENTRIES = 256 };

// Makes room in the reply for `count` summaries.
static td_code begin_listing(td_call *call, size_t count) {
  call->reply.bundles =
      td_messages_create(&tensord__v1__bundle_info__descriptor, count, &call->arena, &call->error);
  return call->reply.bundles ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static Tensord__V1__BundleInfo *next_summary(td_call *call) {
  return call->reply.bundles[call->reply.n_bundles++];
}

td_code td_call_summarize(td_call *call, const td_bundle *bundle, bool is_for_follower,
                          Tensord__V1__BundleInfo *out_info) {
  *out_info = td_bundle_summary(bundle);
  if (is_for_follower && td_bundle_is_followed(bundle))
    TD_TRY(td_call_copy_text(call, td_bundle_origin_device(bundle), &out_info->device));
  else if (is_for_follower)
    out_info->is_new = td_store_has_made(call->service->store, bundle);
  return td_call_copy_text(call, td_bundle_name(bundle), &out_info->name);
}

static td_code list_and_release(td_call *call, td_bundle *const *bundles, size_t count) {
  td_code code = begin_listing(call, count);
  for (size_t i = 0; i < count; td_bundle_release(bundles[i++])) {
    if (code == TD_OK) code = td_call_summarize(call, bundles[i], false, next_summary(call));
  }
  return code;
}

td_code td_handle_list(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__ListRequest *request = message;
  const char *prefix;
  const char *after;
  TD_TRY(td_call_text(call, request->prefix, &prefix));
  TD_TRY(td_call_text(call, request->after, &after));
  size_t limit = request->limit ? td_min(request->limit, LIST_PAGE_ENTRIES) : LIST_PAGE_ENTRIES;

  td_bundle *bundles[LIST_PAGE_ENTRIES + 1];
  td_prefixes own;
  TD_TRY(td_call_authorize_prefix(call, &prefix, &own));
  size_t found = 0;
  for (size_t i = 0; i < own.count && found <= limit; i++)
    found += td_store_list(call->service->store, own.items[i], after, bundles + found,
                           limit + 1 - found);
  call->reply.more_bundles = found > limit;
  if (found > limit) td_bundle_release(bundles[limit]);
  return list_and_release(call, bundles, td_min(found, limit));
}

td_code td_handle_history(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const char *name;
  TD_TRY(td_call_text(call, ((const Tensord__V1__HistoryRequest *)message)->name, &name));
  td_bundle *bundles[TD_MAX_KEEP];
  size_t count = td_store_history(call->service->store, name, bundles, TD_COUNT_OF(bundles));
  return count ? list_and_release(call, bundles, count) : td_store_fail_absent(name, &call->error);
}

// Watching

static void end_watch(td_call *call) {
  td_watcher_destroy(call->watch);
  call->watch = call->awaited = NULL;
  call->watch_view = 0;
}

td_code td_call_begin_watch(td_call *call, const td_watch_plan *watch) {
  end_watch(call);
  return td_watcher_create(call->service->store, watch, call->waker, &call->watch, &call->error);
}

static td_code add_event(td_call *call, const td_event *event, bool is_for_follower) {
  Tensord__V1__BundleInfo *info = next_summary(call);
  if (event->bundle) {
    TD_TRY(td_call_summarize(call, event->bundle, is_for_follower, info));
  } else {
    info->name = td_text_field(event->name);
    info->version = event->version;
    info->is_removed = true;
    info->has_expired = event->is_expiry;
  }
  if (event->position != event->version) info->position = event->position;
  return TD_OK;
}

td_code td_call_list_events(td_call *call, const td_events *events, bool is_for_follower) {
  call->reply.life = events->life ^ call->watch_view;
  call->reply.position = events->position;
  call->reply.reset = events->is_reset;
  call->reply.more_bundles = events->is_listing;
  td_code code = begin_listing(call, events->count);
  for (const td_event *event = events->items; event < events->items + events->count; event++) {
    if (code == TD_OK) code = add_event(call, event, is_for_follower);
    td_bundle_release(event->bundle);
  }
  if (code) end_watch(call); // The watch has lost events, so the next request must start anew.
  return code;
}

// A long run of other names' changes is passed over on a worker.
td_code td_call_read_events(td_call *call, td_events *out_events) {
  if (!call->watch)
    return td_fail(&call->error, TD_FAILED_PRECONDITION, "this connection has no watch to resume");
  call->awaited = call->watch;
  do {
    TD_TRY(td_watcher_read_among(call->watch, td_call_principal(call)->prefixes[TD_TO_READ],
                                 &call->arena, out_events, &call->error));
    if (td_events_are_news(out_events) || !out_events->has_more) return TD_OK;
  } while (call->may_block);
  return TD_WOULD_BLOCK;
}

// A watch that covers more than the peer may read passes over the rest. Its position therefore
// holds only for those rights, and so the `life` that goes with the position has their view mixed
// in.
static td_code authorize_watch(td_call *call, const char *name, bool is_prefix,
                               uint64_t *out_view) {
  const td_principal *principal = td_call_principal(call);
  *out_view = td_principal_may(principal, TD_TO_READ, name) ? 0 : principal->view;
  return is_prefix ? td_call_authorize_prefix(call, &name, &(td_prefixes){0})
                   : td_call_authorize(call, TD_TO_READ, name);
}

// A reload may have changed the peer's rights since the watch was last read.
static td_code review_watch(td_call *call) {
  if (!call->watch) return TD_OK;
  uint64_t view;
  TD_TRY(authorize_watch(call, td_watcher_name(call->watch), td_watcher_is_prefix(call->watch),
                         &view));
  if (view != call->watch_view) td_watcher_reset(call->watch);
  call->watch_view = view;
  return TD_OK;
}

static td_code begin_watch(td_call *call, const Tensord__V1__WatchRequest *request) {
  td_watch_plan watch = {.is_prefix = request->is_prefix,
                         .wants_removals = request->removals,
                         .newer_than = request->newer_than,
                         .life = request->life};
  TD_TRY(td_call_text(call, request->name, &watch.name));
  if (!watch.is_prefix) TD_TRY(td_check_bundle_name(watch.name, &call->error));
  uint64_t view;
  TD_TRY(authorize_watch(call, watch.name, watch.is_prefix, &view));
  if (watch.life) watch.life ^= view;
  TD_TRY(td_call_begin_watch(call, &watch));
  call->watch_view = view;
  return TD_OK;
}

td_code td_handle_watch(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__WatchRequest *request = message;
  bool is_first_run = !call->awaited;
  if (is_first_run && !request->resume) TD_TRY(begin_watch(call, request));
  TD_TRY(review_watch(call));
  td_events events;
  TD_TRY(td_call_read_events(call, &events));
  if (td_events_are_news(&events) || !request->wait_ms)
    return td_call_list_events(call, &events, false);
  td_error_set(&call->error, "there is no new version");
  return td_call_wait(call, call->watch, request->wait_ms);
}
