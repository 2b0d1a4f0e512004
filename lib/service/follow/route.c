#include "service/follow/route.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "service/message.h"

enum {
  SECOND = 1000000,
  RELAY_PATIENCE = 3 * SECOND,     // A relay that waits says so every second.
  LONGEST_IDLE_TIME = 30 * SECOND, // For a relay that says so and sends nothing else.
  SHUNNED_TIME = 30 * SECOND,
  WINDOW_TIME = 2 * SECOND,
  TRIAL_TIME = SECOND,
  LEAST_SECONDS_LEFT = 4, // A trial cannot pay for itself in less.
  CRAWL_FACTOR = 4,       // A relay crawls if the rate is so many times below the usual one.
  // Linux's default buffers let a connection carry about 3 MB in a round trip. One stripe for each
  // 10 ms thus gives about 2 Gbit/s.
  ROUND_TRIP_PER_STRIPE = 10000,
  LEAST_STRIPED_SIZE = 8 << 20,
};

void td_relay_route_init(td_relay_route *route, const td_uplink *control, const char *source) {
  *route = (td_relay_route){.control = control, .source = source};
  for (size_t i = 0; i < TD_MAX_STRIPES; i++) {
    route->stripes[i] = td_uplink_like(control, RELAY_PATIENCE);
    route->stripes[i].context = route;
  }
}

void td_relay_route_hang_up(td_relay_route *route) {
  for (size_t i = 0; i < TD_MAX_STRIPES; i++)
    td_uplink_close(&route->stripes[i]);
}

// Choosing

const char *td_relay_route_relay(const td_relay_route *route) {
  return route->choice < route->referrals.count ? route->referrals.addresses[route->choice].text
                                                : NULL;
}

static bool is_shunned(const td_relay_route *self, const char *address) {
  for (const struct td_shunned *at = self->shunned; at < self->shunned + TD_MAX_SHUNNED; at++) {
    if (at->until > td_steady_now() && strcmp(at->address.text, address) == 0) return true;
  }
  return false;
}

static void shun(td_relay_route *self, size_t choice) {
  self->shunned[self->shunned_count++ % TD_MAX_SHUNNED] =
      (struct td_shunned){self->referrals.addresses[choice], td_steady_now() + SHUNNED_TIME};
}

static size_t next_unshunned(const td_relay_route *self, size_t choice) {
  while (choice < self->referrals.count && is_shunned(self, self->referrals.addresses[choice].text))
    choice++;
  return choice;
}

static void choose_from(td_relay_route *self, size_t first) {
  self->choice = next_unshunned(self, first);
  self->window_size = self->window_time = self->idle_time = 0;
  self->is_on_trial = false;
}

void td_relay_route_start(td_relay_route *route, bool is_direct) {
  choose_from(route, is_direct ? route->referrals.count : 0);
}

void td_relay_route_go_on(td_relay_route *route, bool is_at_fault) {
  if (is_at_fault) shun(route, route->choice);
  choose_from(route, route->choice + 1);
}

// Trials. A slow rate alone does not show that the relay is to blame, since the origin or this
// host's own link may be the limit. So the route tries the next place for a moment, and compares.
// That takes a share of the place's link, and so is done only if the place has more to give.

static bool is_suspect(const td_relay_route *self, uint64_t rate) {
  return td_relay_route_relay(self) && self->left > td_multiply(rate, LEAST_SECONDS_LEFT) &&
         (!self->usual_rate || rate < self->usual_rate / CRAWL_FACTOR);
}

// Returns how much of the version the relay has, or 0 if it does not say.
static uint64_t probe(const td_relay_route *self, const char *relay) {
  Tensord__V1__FetchRequest fetch = *self->fetch;
  fetch.n_base_tensors = 0;
  Tensord__V1__RelayRequest request = TENSORD__V1__RELAY_REQUEST__INIT;
  request.fetch = &fetch;
  request.is_probe = true;
  td_uplink uplink = td_uplink_like(self->control, RELAY_PATIENCE);
  td_arena arena = {0};
  Tensord__V1__Reply *reply;
  td_error error;
  bool has_failed = td_uplink_open(&uplink, relay, self->control, &error) ||
                    td_uplink_ask(&uplink, TENSORD__V1__REQUEST__KIND_RELAY, &request, &error) ||
                    td_uplink_read_reply(&uplink, &arena, &reply, &error);
  uint64_t covered = has_failed || !reply->draft ? 0 : reply->draft->covered;
  td_arena_fini(&arena);
  td_uplink_close(&uplink);
  return covered;
}

// Whether the next place has at least a second's more data. The source has all of it.
static bool is_next_ahead(const td_relay_route *self, uint64_t rate) {
  size_t next = next_unshunned(self, self->choice + 1);
  return next == self->referrals.count ||
         probe(self, self->referrals.addresses[next].text) > td_add(self->offset, rate);
}

static void begin_trial(td_relay_route *self, uint64_t rate) {
  self->choice_before_trial = self->choice;
  self->rate_before_trial = rate;
  choose_from(self, self->choice + 1);
  self->is_on_trial = self->has_moved = true;
}

static void end_trial(td_relay_route *self, uint64_t rate) {
  self->is_on_trial = false;
  self->has_moved = rate <= 2 * self->rate_before_trial;
  self->usual_rate = td_max(self->has_moved ? self->rate_before_trial : rate, 1);
  if (self->has_moved)
    choose_from(self, self->choice_before_trial);
  else
    shun(self, self->choice_before_trial);
}

static td_code observe(void *route, uint64_t microseconds, td_error *error) {
  td_relay_route *self = route;
  self->window_time += microseconds;
  if (self->window_time < (self->is_on_trial ? TRIAL_TIME : WINDOW_TIME)) return TD_OK;
  uint64_t rate = td_multiply(self->window_size, 1000) / (self->window_time / 1000);
  self->idle_time = self->window_size ? 0 : self->idle_time + self->window_time;
  self->window_size = self->window_time = 0;
  if (td_relay_route_relay(self) && self->idle_time >= LONGEST_IDLE_TIME)
    return td_fail(error, TD_UNAVAILABLE, "it has sent no data for %d s",
                   LONGEST_IDLE_TIME / SECOND);
  if (self->is_on_trial)
    end_trial(self, rate);
  else if (is_suspect(self, rate) && is_next_ahead(self, rate))
    begin_trial(self, rate);
  else if (self->usual_rate)
    self->usual_rate = td_max(self->usual_rate, rate);
  return self->has_moved ? td_fail(error, TD_UNAVAILABLE, "another place may be quicker") : TD_OK;
}

// Connecting

struct opening {
  td_relay_route *route;
  td_uplink *stripe;
  pthread_t thread;
  bool has_thread;
  td_code code;
  td_error error;
};

static void *open_stripe(void *subject) {
  struct opening *self = subject;
  const td_relay_route *route = self->route;
  bool is_relay = td_relay_route_relay(route);
  self->stripe->patience =
      is_relay ? RELAY_PATIENCE : route->control->service->stall_timeout * 1000;
  self->stripe->observe = NULL;
  self->code = td_uplink_open(self->stripe, route->connected_to.text,
                              is_relay ? route->control : NULL, &self->error);
  self->stripe->observe = observe;
  return NULL;
}

// Each opening takes several long round trips, so they are made side by side.
static td_code open_stripes(td_relay_route *self, size_t count, td_error *error) {
  struct opening openings[TD_MAX_STRIPES];
  for (size_t i = 0; i < count; i++) {
    struct opening *opening = &openings[i];
    opening->route = self;
    opening->stripe = &self->stripes[i];
    opening->has_thread =
        i + 1 < count && pthread_create(&opening->thread, NULL, open_stripe, opening) == 0;
    if (!opening->has_thread) open_stripe(opening);
  }
  td_code code = TD_OK;
  for (const struct opening *opening = openings; opening < openings + count; opening++) {
    if (opening->has_thread) pthread_join(opening->thread, NULL);
    if (opening->code) code = td_fail(error, opening->code, "%s", opening->error.message);
  }
  return code;
}

td_code td_relay_route_connect(td_relay_route *route, size_t most, td_error *error) {
  const char *relay = td_relay_route_relay(route);
  td_address_text address = td_address_text_of(td_text_field(relay ? relay : route->source));
  if (strcmp(address.text, route->connected_to.text) != 0) td_relay_route_hang_up(route);
  route->connected_to = address;
  route->has_moved = false;
  if (relay) TD_TRY(open_stripes(route, 1, error));
  uint64_t round_trip = relay ? route->stripes[0].round_trip : route->control->round_trip;
  bool is_striped = round_trip >= TD_FAR_MICROSECONDS && route->left >= LEAST_STRIPED_SIZE;
  route->stripe_count = is_striped ? td_min(round_trip / ROUND_TRIP_PER_STRIPE, most) : 1;
  return open_stripes(route, route->stripe_count, error);
}
