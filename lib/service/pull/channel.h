// The pulls from one peer, as the session of a connection that the daemon has made. It takes pulls
// while that is still being made. All of this happens on one event loop.
#ifndef TD_SERVICE_PULL_CHANNEL_H
#define TD_SERVICE_PULL_CHANNEL_H

#include "service/pull/inbox.h"
#include "service/session.h"

typedef struct td_pull_channel {
  td_session session;
  const td_service *service;
  td_allocator *allocator;
  void (*on_destroyed)(struct td_pull_channel *channel); // It frees the channel.
  td_peer *peer;                                         // NULL until it is connected.
  td_http2 *http2;
  struct td_pulls waiting; // For a stream.
  struct td_pulls open;
  struct td_pulls slow; // For a worker.
  size_t open_count;
  size_t working;
  uint64_t heard;        // These three are on td_steady_now's clock.
  uint64_t probed;       // 0 unless the peer owes a sign of life.
  uint64_t used;         // When a pull last left it.
  uint64_t message_left; // Of the message that the last data belonged to.
  bool has_served;       // The peer has answered a call.
  bool is_closing;
} td_pull_channel;

// Whether or not it fails, td_session_destroy ends it. It must not move.
TD_MUST_USE td_code td_pull_channel_init(td_pull_channel *channel, const td_service *service,
                                         void (*on_destroyed)(td_pull_channel *channel),
                                         td_error *error);

// After any of the next four, resume the session if it is connected.

void td_pull_channel_connect(td_pull_channel *channel, td_peer *peer);

// Only while it takes pulls.
void td_pull_channel_add(td_pull_channel *channel, td_tensor_pull *pull);

// Ends a pull that has a channel, unless a worker has the pull.
void td_pull_channel_cancel(td_tensor_pull *pull);

// Ends all that no worker has, and has the connection closed.
void td_pull_channel_fail(td_pull_channel *channel, td_code code, const td_error *cause);

bool td_pull_channel_takes_pulls(const td_pull_channel *channel);

// Whether it has no pull that needs the peer.
bool td_pull_channel_is_idle(const td_pull_channel *channel);

#endif
