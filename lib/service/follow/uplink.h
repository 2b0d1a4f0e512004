// An uplink is a follower's connection to a source or a relay, in native frames. Its calls block,
// and one thread at a time may make them.
#ifndef TD_SERVICE_FOLLOW_UPLINK_H
#define TD_SERVICE_FOLLOW_UPLINK_H

#include "base/bytes.h"
#include "service/follow/follower.h"
#include "service/follow/following.h"
#include "wire/frame.h"

enum { TD_FAR_MICROSECONDS = 20000 }; // One connection may not fill a link with such a round trip.

// The owner sets the members up to `context`, and leaves the rest zero.
typedef struct td_uplink {
  const td_service *service;
  td_connector *connector;
  const atomic_bool *is_stopping;
  uint64_t patience; // The longest that the peer may be silent, in microseconds.
  // Optional: hears of the time that each read took. A failure ends the read.
  td_code (*observe)(void *context, uint64_t microseconds, td_error *error);
  void *context;

  td_uplink_stream *stream; // NULL while closed.
  uint64_t generation;
  uint64_t openings;   // Counts the connections, and so tells them apart.
  uint64_t round_trip; // In microseconds.
  size_t unanswered;   // The requests that have been written ahead of their turn.
  td_bytes input;
  size_t input_taken;
} td_uplink;

// Gives a closed uplink with the same way out. It reads only what never changes in `model`.
static inline td_uplink td_uplink_like(const td_uplink *model, uint64_t patience) {
  return (td_uplink){.service = model->service,
                     .connector = model->connector,
                     .is_stopping = model->is_stopping,
                     .patience = patience};
}

// Connects and presents the token, unless the uplink is open and the access settings have not been
// reloaded since. `referrer` is NULL, or else the open uplink to the source that gave the address.
TD_MUST_USE td_code td_uplink_open(td_uplink *uplink, const char *address,
                                   const td_uplink *referrer, td_error *error);

// Accepts a closed uplink.
void td_uplink_close(td_uplink *uplink);

// The functions below close the uplink if they fail, unless the failure is the peer's own refusal.
// A lost or silent peer is TD_UNAVAILABLE, and one that breaks the protocol is TD_INTERNAL.

// `message` has the type that goes with `kind`.
TD_MUST_USE td_code td_uplink_ask(td_uplink *uplink, Tensord__V1__Request__KindCase kind,
                                  const void *message, td_error *error);

// Reads a Reply into the arena, and returns its status.
TD_MUST_USE td_code td_uplink_read_reply(td_uplink *uplink, td_arena *arena,
                                         Tensord__V1__Reply **out_reply, td_error *error);

// As td_uplink_read_reply, but it passes over the empty replies of a relay that waits.
TD_MUST_USE td_code td_uplink_await_reply(td_uplink *uplink, td_arena *arena,
                                          Tensord__V1__Reply **out_reply, td_error *error);

// Reads the header of the next frame of data or of a block. A refusal may come in its place.
TD_MUST_USE td_code td_uplink_await_data(td_uplink *uplink, td_frame *out_frame, td_error *error);

// Reads at least one byte.
TD_MUST_USE td_code td_uplink_read_some(td_uplink *uplink, void *data, size_t capacity,
                                        size_t *out_size, td_error *error);
TD_MUST_USE td_code td_uplink_read(td_uplink *uplink, void *data, size_t size, td_error *error);

// Closes the uplink, and fails with TD_INTERNAL. `fault` says what the peer has done.
TD_MUST_USE td_code td_uplink_reject(td_uplink *uplink, const char *fault, td_error *error);

#endif
