#include "service/follow/receive.h"

#include "base/text.h"
#include "delta/block.h"
#include "service/follow/base.h"
#include "service/follow/download.h"

enum {
  RESUMING_MICROSECONDS = 600000000, // So long a version that has begun waits for a lost source.
  PAUSE_MICROSECONDS = 250000,
  // A compressed block is passed on only once it is whole, which delays each relay of a chain.
  // Compression wins that back in a version of about this size for each relay.
  LEAST_COMPRESSED_SIZE_PER_RELAY = 4 << 20,
};

static td_code ask(td_uplink *uplink, const Tensord__V1__RelayRequest *request, td_error *error) {
  return td_uplink_ask(uplink, TENSORD__V1__REQUEST__KIND_RELAY, request, error);
}

static Tensord__V1__FetchRequest fetch_request_for(const td_wanted *wanted) {
  Tensord__V1__FetchRequest fetch = TENSORD__V1__FETCH_REQUEST__INIT;
  fetch.name = td_text_field(wanted->record->name);
  fetch.newer_than = wanted->newer_than;
  return fetch;
}

// The name may have been created by another source meanwhile.
static td_code simplify(td_code code) {
  return code == TD_ALREADY_EXISTS ? TD_ABORTED : code;
}

// Small versions

td_code td_source_ask_for_small(td_follow_source *source, const td_wanted *wanted,
                                td_error *error) {
  Tensord__V1__FetchRequest fetch = fetch_request_for(wanted);
  Tensord__V1__RelayRequest request = TENSORD__V1__RELAY_REQUEST__INIT;
  request.fetch = &fetch;
  TD_TRY(td_uplink_open(&source->control, source->address, NULL, error));
  TD_TRY(ask(&source->control, &request, error));
  source->control.unanswered++;
  return TD_OK;
}

// An answer that the arrival has refused is left unread, and takes the connection with it.
td_code td_source_receive_small(td_follow_source *source, const td_wanted *wanted,
                                td_error *error) {
  td_uplink *control = &source->control;
  if (control->unanswered == 0) TD_TRY(td_source_ask_for_small(source, wanted, error));
  control->unanswered--;
  td_arrival arrival;
  td_arrival_init(&arrival, source, wanted);
  td_blame blame;
  td_code code = td_download_data(&(td_download_plan){&arrival, control, 1, NULL}, &blame, error);
  if (code && blame != TD_BLAME_PEER) td_uplink_close(control);
  if (code == TD_OK) code = td_download_digest(&arrival, control, &blame, error);
  td_arrival_fini(&arrival);
  return simplify(code);
}

// Large versions

// How much a request relies on the held version. Each failure to use it relies on less.
typedef enum reliance { BY_VERSION, BY_DIGESTS, ON_NOTHING } reliance;

struct receipt {
  td_follow_source *source;
  const td_wanted *wanted;
  td_arrival arrival;
  Tensord__V1__FetchRequest fetch;
  td_arena arena; // Holds the base's digests.
  reliance reliance;
  size_t most_stripes;
  bool is_direct;
  bool was_idle;      // The attempt began on a connection that may have ended unnoticed.
  uint64_t lost_at;   // When the source was lost, unless data has come since.
  uint64_t lost_with; // The arrival's offset at that time.
};

static void rely_on(struct receipt *self, reliance next) {
  Tensord__V1__FetchRequest *fetch = &self->fetch;
  const td_bundle *held = self->wanted->held;
  fetch->n_base_tensors = 0;
  td_error error;
  if (!held || held->size < TD_DELTA_LEAST_TRANSFER_SIZE ||
      (next == BY_DIGESTS &&
       td_following_digest_base(self->source->following, held, &self->arena, fetch, &error)))
    next = ON_NOTHING;
  self->reliance = next;
  fetch->needs_deltas = next == BY_VERSION;
  fetch->base_version = held && next != ON_NOTHING ? held->version : 0;
}

static void start_over(struct receipt *self) {
  td_arrival_fini(&self->arrival);
  td_arrival_init(&self->arrival, self->source, self->wanted);
}

static td_code ask_stripes(struct receipt *self, td_error *error) {
  td_relay_route *route = &self->source->route;
  Tensord__V1__Mark mark = TENSORD__V1__MARK__INIT;
  mark.life = self->source->told.life;
  mark.position = self->source->told.position;
  Tensord__V1__RelayRequest request = TENSORD__V1__RELAY_REQUEST__INIT;
  request.fetch = &self->fetch;
  request.referred_at = td_relay_route_relay(route) ? &mark : NULL;
  request.stripes = (uint32_t)route->stripe_count;
  self->fetch.if_version = self->arrival.version;
  self->fetch.offset = self->arrival.offset;
  for (; request.stripe < request.stripes; request.stripe++)
    TD_TRY(ask(&route->stripes[request.stripe], &request, error));
  return TD_OK;
}

// A relay is trusted with no more than carrying the data, so the digest comes from the source.
static td_code ask_source_for_digest(struct receipt *self, td_error *error) {
  Tensord__V1__FetchRequest fetch = fetch_request_for(self->wanted);
  fetch.if_version = self->arrival.version;
  Tensord__V1__RelayRequest request = TENSORD__V1__RELAY_REQUEST__INIT;
  request.fetch = &fetch;
  request.is_for_digest = true;
  TD_TRY(td_uplink_open(&self->source->control, self->source->address, NULL, error));
  return ask(&self->source->control, &request, error);
}

static td_code attempt(struct receipt *self, td_blame *out_blame, td_error *error) {
  td_relay_route *route = &self->source->route;
  td_arrival *arrival = &self->arrival;
  *out_blame = TD_BLAME_PEER;
  route->left = arrival->version ? arrival->size - arrival->offset : self->wanted->size;
  route->offset = arrival->offset;
  route->fetch = &self->fetch;
  uint64_t openings = route->stripes[0].openings;
  td_code code = td_relay_route_connect(route, self->most_stripes, error);
  self->was_idle = code == TD_OK && route->stripes[0].openings == openings;
  if (code) return td_wrap(error, code, "cannot connect");
  TD_TRY(ask_stripes(self, error));
  td_download_plan plan = {arrival, route->stripes, route->stripe_count, route};
  TD_TRY(td_download_data(&plan, out_blame, error));
  if (!td_relay_route_relay(route))
    return td_download_digest(arrival, route->stripes, out_blame, error);
  *out_blame = TD_BLAME_SOURCE;
  TD_TRY(ask_source_for_digest(self, error));
  return td_download_digest(arrival, &self->source->control, out_blame, error);
}

static void leave_relay(struct receipt *self, bool is_at_fault, td_error *cause) {
  td_relay_route *route = &self->source->route;
  td_error_prefix(cause, "left the relay %s", td_relay_route_relay(route));
  if (is_at_fault) td_source_note_failure(self->source, cause, false);
  td_relay_route_go_on(route, is_at_fault);
}

// The functions below decide what follows a failed attempt, and return whether to make another.

// A version that does not fit may only have been described as too large.
static bool recover_from_arrival(struct receipt *self, td_code code, td_error *error) {
  bool is_at_relay = td_relay_route_relay(&self->source->route);
  if (code == TD_FAILED_PRECONDITION && self->reliance != ON_NOTHING)
    rely_on(self, self->reliance + 1);
  else if (is_at_relay && (code == TD_INVALID_ARGUMENT || code == TD_FAILED_PRECONDITION))
    leave_relay(self, true, error);
  else if (is_at_relay && self->arrival.size > self->wanted->size)
    leave_relay(self, false, error);
  else
    return false;
  start_over(self);
  return true;
}

static bool await_source(struct receipt *self, const td_error *cause) {
  if (!self->arrival.version) return false;
  if (!self->lost_at || self->arrival.offset > self->lost_with) self->lost_at = td_steady_now();
  self->lost_with = self->arrival.offset;
  if (td_steady_now() - self->lost_at > RESUMING_MICROSECONDS) return false;
  td_source_note_failure(self->source, cause, true);
  td_following_pause(self->source->following, PAUSE_MICROSECONDS);
  td_relay_route_start(&self->source->route, self->is_direct);
  return true;
}

// A relay that only lacks the version is not at fault.
static bool recover_from_peer(struct receipt *self, td_code code, td_error *error) {
  td_relay_route *route = &self->source->route;
  if (route->has_moved || (code == TD_UNAVAILABLE && self->was_idle && !self->arrival.version))
    return true;
  if (code == TD_OUT_OF_RANGE && self->reliance == BY_VERSION) {
    rely_on(self, BY_DIGESTS);
    return true;
  }
  if (!td_relay_route_relay(route)) return code == TD_UNAVAILABLE && await_source(self, error);
  leave_relay(self, code != TD_NOT_FOUND && code != TD_ABORTED, error);
  return true;
}

// The relay is at fault only if the source has never come as far as its version. Otherwise the
// source may have replaced that too soon to know its digest.
static bool recover_from_source(struct receipt *self, td_code code, td_error *error) {
  if (code == TD_UNAVAILABLE) return await_source(self, error);
  leave_relay(self, code == TD_OUT_OF_RANGE, error);
  start_over(self);
  return true;
}

static bool recover(struct receipt *self, td_code code, td_blame blame, td_error *error) {
  td_relay_route_hang_up(&self->source->route);
  if (self->source->following->is_stopping) return false;
  if (blame == TD_BLAME_ARRIVAL) return recover_from_arrival(self, code, error);
  if (blame == TD_BLAME_SOURCE) return recover_from_source(self, code, error);
  if (blame == TD_BLAME_PEER || self->most_stripes == 1)
    return recover_from_peer(self, code, error);
  self->most_stripes = 1;
  return true;
}

// Two sources that have the same version take turns, so that it travels once.
static void claim_name(td_follow_source *source, const char *name) {
  td_following *following = source->following;
  pthread_mutex_lock(&following->lock);
  for (size_t i = 0; i < following->settings.source_count && !following->is_stopping;) {
    const char *other = following->sources[i++].receiving;
    if (!other || strcmp(other, name) != 0) continue;
    td_following_await_change(following, td_steady_now() + PAUSE_MICROSECONDS);
    i = 0;
  }
  source->receiving = name;
  pthread_mutex_unlock(&following->lock);
}

static void release_name(td_follow_source *source, td_code code) {
  const char *relay = td_relay_route_relay(&source->route);
  pthread_mutex_lock(&source->following->lock);
  source->receiving = NULL;
  if (code == TD_OK) source->state.relay = td_address_text_of(td_text_field(relay ? relay : ""));
  pthread_mutex_unlock(&source->following->lock);
}

static td_code check_unchanged(const td_follow_source *source, const td_wanted *wanted,
                               td_error *error) {
  td_terms terms = {.origin_version = wanted->newer_than + 1,
                    .if_absent = !wanted->held,
                    .if_version = wanted->held ? wanted->held->version : 0};
  return td_store_check_terms(source->following->service->store, wanted->record->name, terms,
                              &(td_device *){0}, error);
}

td_code td_source_receive_large(td_follow_source *source, const td_wanted *wanted,
                                td_error *error) {
  const td_record *record = wanted->record;
  struct receipt self = {.source = source,
                         .wanted = wanted,
                         .fetch = fetch_request_for(wanted),
                         .arena.allocator = td_pool_allocator(source->following->service->pool),
                         .most_stripes = TD_MAX_STRIPES,
                         .is_direct = wanted->held && wanted->held->version > wanted->newer_than};
  bool may_compress =
      wanted->size / LEAST_COMPRESSED_SIZE_PER_RELAY >= source->route.referrals.relay_count;
  self.fetch.encoding =
      may_compress ? TENSORD__V1__ENCODING__ENCODING_AUTO : TENSORD__V1__ENCODING__ENCODING_DELTA;
  rely_on(&self, BY_VERSION);
  td_arrival_init(&self.arrival, source, wanted);
  td_relay_route_start(&source->route, self.is_direct);
  claim_name(source, record->name);
  td_code code = check_unchanged(source, wanted, error);
  td_blame blame;
  for (bool goes_on = code == TD_OK; goes_on;)
    goes_on = (code = attempt(&self, &blame, error)) && recover(&self, code, blame, error);
  release_name(source, code);
  td_arrival_fini(&self.arrival);
  td_arena_fini(&self.arena);
  return simplify(code);
}
