// A route decides where a follower gets its large versions: from the relays that its source has
// referred it to, best first, or else from the source. It has the connections to that place. It
// leaves a relay that fails, and one that crawls if the next place proves to be quicker.
#ifndef TD_SERVICE_FOLLOW_ROUTE_H
#define TD_SERVICE_FOLLOW_ROUTE_H

#include "service/follow/uplink.h"

enum { TD_MAX_SHUNNED = 2 * TD_MAX_REFERRALS };

typedef struct td_relay_route {
  const td_uplink *control; // To the source.
  const char *source;
  td_referrals referrals;
  struct td_shunned {
    td_address_text address;
    uint64_t until;
  } shunned[TD_MAX_SHUNNED];
  size_t shunned_count; // Counts on past the array, which is a ring.
  size_t choice;        // An index into the referrals, or their count for the source.

  td_address_text connected_to;
  td_uplink stripes[TD_MAX_STRIPES];
  size_t stripe_count; // Those in use.

  // The rate is the data that has arrived, over the time spent waiting for it.
  uint64_t left; // The data still to come. The route's user sets it before it connects.
  const Tensord__V1__FetchRequest *fetch; // What is being asked for. The user sets this too.
  uint64_t offset;                        // How much of it has arrived.
  uint64_t window_size;
  uint64_t window_time;
  uint64_t idle_time;  // Of the latest windows in which nothing arrived.
  uint64_t usual_rate; // The best since the last trial that failed; 0 before the first trial.
  bool is_on_trial;
  size_t choice_before_trial;
  uint64_t rate_before_trial;
  bool has_moved; // A read has failed only because the route has chosen another place.
} td_relay_route;

// The stripes are set up like `control`, which the route borrows.
void td_relay_route_init(td_relay_route *route, const td_uplink *control, const char *source);

// Closes the connections.
void td_relay_route_hang_up(td_relay_route *route);

// Chooses the best relay that is not shunned, or with `is_direct` the source.
void td_relay_route_start(td_relay_route *route, bool is_direct);

// Chooses the next place, after a relay has failed. One that `is_at_fault` is shunned for a while.
void td_relay_route_go_on(td_relay_route *route, bool is_at_fault);

// Says that `size` more bytes of the version's data have arrived, and how many are still to come.
static inline void td_relay_route_count(td_relay_route *route, uint64_t size, uint64_t left) {
  route->window_size += size;
  route->offset += size;
  route->left = left;
}

// Returns NULL if the choice is the source.
const char *td_relay_route_relay(const td_relay_route *route);

// Opens as many stripes as the round trip to the chosen place calls for, up to `most`.
TD_MUST_USE td_code td_relay_route_connect(td_relay_route *route, size_t most, td_error *error);

#endif
