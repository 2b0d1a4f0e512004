// Who is calling: what a session can ask of the connection that it runs on.
#ifndef TD_SERVICE_PEER_H
#define TD_SERVICE_PEER_H

#include "base/ip.h"
#include "base/span.h"
#include "service/metrics.h"
#include "tensord/memory.h"

typedef enum td_rights { TD_NO_RIGHTS, TD_READ_ONLY, TD_READ_WRITE } td_rights;

enum { TD_DIGEST_SIZE = 32 };

// The token that a caller has shown, if any, and what it was last found to be worth. Starts zeroed.
typedef struct td_pass {
  bool is_for_monitor; // Its one request is served even at the limit on connections.
  bool has_token;
  uint8_t digest[TD_DIGEST_SIZE];
  uint64_t edition; // Of the rules that gave `rights`.
  td_rights rights;
} td_pass;

// Work that is too slow for an event loop.
typedef struct td_job {
  void (*run)(void *subject);  // On a worker.
  void (*done)(void *subject); // Then on the loop, after which the session is resumed.
  void *subject;
} td_job;

typedef struct td_peer td_peer;

typedef struct td_peer_ops {
  // These two may be called on any thread. The first takes the peer, and resumes its session.
  void (*wake)(void *peer);
  bool (*is_gone)(td_peer *peer); // Whether it has hung up, or we are about to.

  td_pass (*make_pass)(td_span token);
  // Brings `pass->rights` up to date. After a failure the peer is to be told why, and no more.
  td_code (*admit)(td_peer *peer, td_pass *pass, td_error *error);
  // The session goes on meanwhile, and is not destroyed until the job is done.
  td_code (*start_job)(td_peer *peer, td_job *job, td_error *error);
} td_peer_ops;

// The first member of the connection's own struct.
struct td_peer {
  const td_peer_ops *ops;
  td_ip ip;
  td_meter *meter;
  // The pool's overdraft; but until the peer is admitted the heap, so that strangers, whose number
  // is limited, cannot use up the budget.
  td_allocator *allocator;
  bool takes_pages; // Whether pinned data goes to it without a copy.
};

static inline bool td_peer_is_local(const td_peer *peer) {
  return peer->ip.size == 0;
}

#endif
