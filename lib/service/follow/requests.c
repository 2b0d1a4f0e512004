// The requests about followers: follow, report and await_followers.
#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "service/authorize.h"
#include "service/follow/internal.h"
#include "service/requests.h"
#include "service/store/listing.h"
#include "tensor/names.h"

enum { FEW_FOLLOWERS = 16 }; // A report of more is too slow for an event loop.

// The caller holds the following's lock.
static td_code refuse_loop(td_call *call, uint64_t follower) {
  const td_following *following = call->service->following;
  td_follow_progress upstream;
  td_following_sum_progress(following, &upstream);
  if (follower == following->roster.life)
    return td_fail(&call->error, TD_FAILED_PRECONDITION,
                   "a daemon cannot follow itself; that would be a loop");
  if (!td_follow_progress_find(&upstream, follower)) return TD_OK;
  return td_fail(&call->error, TD_FAILED_PRECONDITION,
                 "the source follows this daemon, directly or not; that would be a loop");
}

// Reports

// A follower for which the roster has no room can still follow, but is neither referred nor
// counted.
static td_code take_follower(td_call *call, const Tensord__V1__Follower *message, bool is_sender) {
  td_following *following = call->service->following;
  td_follower follower;
  TD_TRY(td_follower_read(message, &follower, &call->error));
  if (is_sender) follower.source_life = following->roster.life;
  pthread_mutex_lock(&following->lock);
  td_code code = is_sender ? refuse_loop(call, follower.life) : TD_OK;
  bool is_left_out =
      code == TD_OK && follower.life != following->roster.life &&
      td_roster_update(&following->roster, &follower, td_call_principal(call), &call->error);
  pthread_cond_broadcast(&following->has_changed);
  pthread_mutex_unlock(&following->lock);
  if (is_left_out) call->service->warn(call->service->logger, call->error.message);
  return code;
}

td_code td_handle_report(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__ReportRequest *request = message;
  if (request->n_followers == 0 || request->n_followers > TD_MAX_FOLLOWERS + 1)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a report needs from 1 to %d followers",
                   TD_MAX_FOLLOWERS + 1);
  if (request->n_followers > FEW_FOLLOWERS && !call->may_block) return TD_WOULD_BLOCK;
  for (size_t i = 0; i < request->n_followers; i++)
    TD_TRY(take_follower(call, request->followers[i], i == 0));
  td_store_wake(call->service->store, TD_NEWS_OF_REPORTS);
  return TD_OK;
}

// The feed

struct prefixes {
  const char *items[TD_MAX_FOLLOWED_PREFIXES];
  size_t count;
};

static td_code read_prefixes(td_call *call, const Tensord__V1__FollowRequest *request,
                             struct prefixes *out_prefixes) {
  if (!request->follower || request->n_prefixes > TD_MAX_FOLLOWED_PREFIXES)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a follower needs a life, and at most %d prefixes", TD_MAX_FOLLOWED_PREFIXES);
  out_prefixes->count = request->n_prefixes;
  for (size_t i = 0; i < request->n_prefixes; i++)
    TD_TRY(td_call_text(call, request->prefixes[i], &out_prefixes->items[i]));
  return TD_OK;
}

// A follower is counted as holding all that it asks for, so nothing may be left out in silence.
static td_code authorize_prefixes(td_call *call, const struct prefixes *prefixes) {
  for (size_t i = 0; i < td_max(prefixes->count, 1); i++) {
    const char *prefix = prefixes->count ? prefixes->items[i] : NULL;
    if (td_principal_check(td_call_principal(call), TD_TO_READ, prefix, &call->error) == TD_OK)
      continue;
    td_error_prefix(&call->error, "each --follow-prefix must lie within the follower's rights");
    return td_call_deny(call);
  }
  return TD_OK;
}

// One watcher reads the names that start as all the prefixes do.
static td_code begin_following(td_call *call, const Tensord__V1__FollowRequest *request,
                               const struct prefixes *prefixes) {
  const char *first = prefixes->count ? prefixes->items[0] : "";
  size_t length = strlen(first);
  for (size_t i = 1; i < prefixes->count; i++)
    length = td_min(length, td_common_length(first, prefixes->items[i]));
  td_watch_plan watch = {.name = td_arena_copy(&call->arena, first, length, &call->error),
                         .is_prefix = true,
                         .wants_removals = true,
                         .is_follower = true,
                         .newer_than = request->newer_than,
                         .life = request->life};
  if (!watch.name) return TD_RESOURCE_EXHAUSTED;
  call->follower = request->follower;
  call->told_news = UINT64_MAX;
  return td_call_begin_watch(call, &watch);
}

static void drop_other_names(td_events *events, const struct prefixes *prefixes) {
  size_t kept = 0;
  for (const td_event *event = events->items; event < events->items + events->count; event++) {
    const char *name = event->bundle ? td_bundle_name(event->bundle) : event->name;
    if (td_has_any_prefix(name, prefixes->items, prefixes->count))
      events->items[kept++] = *event;
    else
      td_bundle_release(event->bundle);
  }
  events->count = kept;
}

static td_code add_arrivals(td_call *call, const struct prefixes *prefixes,
                            Tensord__V1__Source *source) {
  const td_following *following = call->service->following;
  source->arriving =
      td_messages_create(&tensord__v1__bundle_info__descriptor, following->settings.source_count,
                         &call->arena, &call->error);
  if (!source->arriving) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < following->settings.source_count; i++) {
    const td_spool *spool = following->sources[i].arriving;
    if (spool &&
        td_has_any_prefix(td_bundle_name(spool->description), prefixes->items, prefixes->count))
      TD_TRY(td_call_summarize(call, spool->description, true,
                               source->arriving[source->n_arriving++]));
  }
  return TD_OK;
}

static td_code add_referrals(td_call *call, Tensord__V1__Source *source) {
  td_referrals referrals;
  td_roster_refer(&call->service->following->roster, call->follower, &referrals);
  source->relay_count = (uint32_t)referrals.relay_count;
  source->referrals = td_call_allocate(call, referrals.count, sizeof *source->referrals);
  if (!source->referrals) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < referrals.count; i++)
    TD_TRY(td_call_copy_text(call, referrals.addresses[i].text,
                             &source->referrals[source->n_referrals++]));
  return TD_OK;
}

// What a follower may rely on once it has applied the changes that are read next.
struct standing {
  uint64_t news;
  td_follow_progress progress;
  bool is_ready;
};

// A lack has the hash of a name, which may be another team's. Without its lacks no mark holds.
static void hide_lacks(td_follow_progress *progress) {
  for (size_t i = 0; progress->lack_count > 0 && i < progress->mark_count; i++)
    progress->marks[i].position = 0;
  progress->lack_count = 0;
}

static td_code take_standing(td_call *call, struct standing *out_standing) {
  td_following *following = call->service->following;
  out_standing->news = following->news;
  out_standing->is_ready = td_following_check_ready(following, NULL) == TD_OK;
  pthread_mutex_lock(&following->lock);
  td_following_sum_progress(following, &out_standing->progress);
  td_code code = refuse_loop(call, call->follower);
  pthread_mutex_unlock(&following->lock);
  if (td_call_principal(call)->view) hide_lacks(&out_standing->progress);
  return code;
}

static td_code describe_source(td_call *call, const struct standing *standing,
                               const struct prefixes *prefixes, bool is_drained) {
  td_following *following = call->service->following;
  Tensord__V1__Source *source = call->reply.source =
      td_message_create(&tensord__v1__source__descriptor, &call->arena, &call->error);
  if (source)
    source->progress = td_follow_progress_write(&standing->progress, &call->arena, &call->error);
  if (!source || !source->progress) return TD_RESOURCE_EXHAUSTED;
  source->is_ready = standing->is_ready;
  source->is_drained = is_drained;
  pthread_mutex_lock(&following->lock);
  td_code code = add_referrals(call, source);
  if (code == TD_OK) code = add_arrivals(call, prefixes, source);
  if (code == TD_OK && following->settings.source_count > 0)
    code = td_call_copy_text(call, following->sources[0].origin.text, &source->origin);
  pthread_mutex_unlock(&following->lock);
  return code;
}

td_code td_handle_follow(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__FollowRequest *request = message;
  struct prefixes prefixes;
  TD_TRY(read_prefixes(call, request, &prefixes));
  TD_TRY(authorize_prefixes(call, &prefixes));
  if (!call->awaited && !request->resume) TD_TRY(begin_following(call, request, &prefixes));
  struct standing standing;
  td_events events;
  TD_TRY(take_standing(call, &standing));
  TD_TRY(td_call_read_events(call, &events));
  drop_other_names(&events, &prefixes);
  if (!td_events_are_news(&events) && standing.news == call->told_news) {
    td_code code = td_call_wait(call, call->watch, request->wait_ms);
    if (code != TD_DEADLINE_EXCEEDED) return code;
  }
  call->told_news = standing.news;
  TD_TRY(td_call_list_events(call, &events, true));
  return describe_source(call, &standing, &prefixes, events.is_drained);
}

// Waiting for followers

// Finds the place in the feed by which a follower has this version or a later one.
static td_code locate_version(td_call *call, const char *name, uint64_t *inout_version,
                              uint64_t *out_position) {
  td_store *store = call->service->store;
  td_bundle *bundle;
  if (td_store_find(store, name, *inout_version, &bundle, NULL))
    TD_TRY(td_store_find(store, name, 0, &bundle, &call->error));
  uint64_t found = bundle->version;
  uint64_t position = td_bundle_position(bundle);
  td_bundle_release(bundle);
  if (!*inout_version) *inout_version = found;
  *out_position = position == found ? *inout_version : position;
  if (*inout_version <= found) return TD_OK;
  return td_fail(&call->error, TD_NOT_FOUND, "bundle %s is at version %" PRIu64 ", below %" PRIu64,
                 td_quote(name).text, found, *inout_version);
}

td_code td_handle_await_followers(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  // The version is settled once, so that a busy writer cannot keep the wait from ending.
  Tensord__V1__AwaitFollowersRequest *request = (Tensord__V1__AwaitFollowersRequest *)message;
  td_following *following = call->service->following;
  const char *name;
  uint64_t position;
  TD_TRY(td_call_text(call, request->name, &name));
  TD_TRY(locate_version(call, name, &request->version, &position));
  td_error others;
  pthread_mutex_lock(&following->lock);
  size_t count =
      td_roster_count_holders(&following->roster, name, request->version, position, &others);
  pthread_mutex_unlock(&following->lock);
  call->reply.version = request->version;
  if (count >= request->count) return TD_OK;
  td_error_set(&call->error,
               "version %" PRIu64 " of bundle %s has reached %zu of %" PRIu32 " followers; %s%s",
               request->version, td_quote(name).text, count, request->count,
               *others.message ? "these lack it: " : "no other daemon follows it", others.message);
  return td_call_wait_for_name(call, TD_NEWS_OF_REPORTS, request->wait_ms);
}
