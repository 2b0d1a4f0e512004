// Following: keeping a copy of other daemons' bundles, and serving this daemon's own followers.
// docs/architecture.md tells how the parts work together. Thread-safe.
#ifndef TD_SERVICE_FOLLOW_FOLLOWING_H
#define TD_SERVICE_FOLLOW_FOLLOWING_H

#include "base/limits.h"
#include "base/span.h"
#include "service/follow/roster.h"
#include "service/service.h"

typedef struct td_following td_following;
typedef struct td_uplink_stream td_uplink_stream; // The connector's own.

typedef struct td_stream_plan {
  const char *address;
  bool is_referral;                 // The address is a source's word, and not a setting.
  const td_uplink_stream *referrer; // The stream to that source, unless it has been lost.
  uint64_t deadline;                // On td_steady_now's clock.
  const atomic_bool *is_stopping;
} td_stream_plan;

// The daemon's way to other daemons. A lost connection is TD_UNAVAILABLE.
typedef struct td_connector {
  // Also gives the token to present, if there is one and the stream may carry it.
  td_code (*open)(struct td_connector *connector, const td_stream_plan *plan,
                  td_uplink_stream **out_stream, char out_token[TD_MAX_TOKEN_SIZE + 1],
                  td_error *error);
  // These two wait a fraction of a second at most, and may move nothing.
  td_code (*read)(td_uplink_stream *stream, void *data, size_t capacity, size_t *out_size,
                  td_error *error);
  td_code (*write)(td_uplink_stream *stream, td_span data, size_t *out_size, td_error *error);
  void (*close)(td_uplink_stream *stream);
  atomic_uint_least64_t generation; // Counts the loads of the access settings.
} td_connector;

typedef struct td_follow_settings {
  const char *const *sources; // At most TD_MAX_SOURCES.
  size_t source_count;
  const char *const *prefixes; // At most TD_MAX_FOLLOWED_PREFIXES. None stands for every name.
  size_t prefix_count;
  td_device *device; // NULL leaves the choice to the origin.
  const char *name;  // The address at which it offers to relay, or else a name for people.
  bool offers_relay;
} td_follow_settings;

// The service needs its pool, its store and its metrics. It follows nobody yet.
TD_MUST_USE td_code td_following_create(const td_service *service, td_following **out_following,
                                        td_error *error);

// Accepts NULL.
void td_following_destroy(td_following *following);

// Stops any following that is under way, and follows as the settings say, which are copied. Only
// one thread may call this function and td_following_stop.
TD_MUST_USE td_code td_following_start(td_following *following, const td_follow_settings *settings,
                                       td_connector *connector, td_error *error);

// Returns once no more versions will be committed. The followed names stay read-only.
void td_following_stop(td_following *following);

// Fails with TD_UNAVAILABLE until the daemon has caught up with each of its sources once.
TD_MUST_USE td_code td_following_check_ready(td_following *following, td_error *error);

// These two visit the daemon's own following of each source, and its followers. The visitor must
// not use the following or the store.
TD_MUST_USE td_code td_following_visit_sources(td_following *following, td_follower_visitor *visit,
                                               void *context);
TD_MUST_USE td_code td_following_visit_followers(td_following *following,
                                                 td_follower_visitor *visit, void *context);

// Says that a follower's connection has ended.
void td_following_note_leaving(td_following *following, uint64_t life);

#endif
