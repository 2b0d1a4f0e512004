// Who is calling: what a session can ask of the connection that it runs on.
#ifndef TD_SERVICE_PEER_H
#define TD_SERVICE_PEER_H

#include "base/ip.h"
#include "base/span.h"
#include "base/task_queue.h"
#include "service/clients/notes.h"
#include "service/metrics.h"
#include "service/principal.h"
#include "tensord/memory.h"

enum { TD_DIGEST_SIZE = 32 };

// The token that a caller has shown, if any, and who it was last found to be. Starts zeroed.
typedef struct td_credentials {
  bool is_for_monitor; // The caller's one request is served even at the limit on connections.
  bool is_optional;    // The caller is answered even as a stranger, so that is no refusal.
  bool has_token;
  uint8_t digest[TD_DIGEST_SIZE];
  uint64_t generation;           // Of the access policy that gave `principal`.
  const td_principal *principal; // The credentials hold it. NULL unless the caller is admitted.
} td_credentials;

static inline void td_credentials_fini(td_credentials *credentials) {
  td_principal_release(credentials->principal);
  credentials->principal = NULL;
}

// Each lane has its own workers, so that work which waits for a disk holds up no other kind.
typedef enum td_lane { TD_GENERAL_LANE, TD_DISK_READ_LANE, TD_DISK_WRITE_LANE, TD_LANES } td_lane;

typedef struct td_peer td_peer;

// Work that is too slow for an event loop.
typedef struct td_job {
  void (*run)(void *subject);  // On a worker.
  void (*done)(void *subject); // Then on the loop, after which the session is resumed.
  void *subject;
  td_lane lane;
  uint64_t key; // See td_task.
  // The peer uses these two while the job is under way.
  td_task task;
  td_peer *peer;
} td_job;

typedef struct td_peer_ops {
  // Any thread may call `wake` and `is_gone`. `wake` takes the peer, and resumes its session.
  void (*wake)(void *peer);
  bool (*is_gone)(td_peer *peer); // Whether the peer has hung up, or the daemon is about to.

  td_credentials (*make_credentials)(td_span token);
  // Brings `credentials->principal` up to date. After a failure the peer is to be told why, and no
  // more.
  td_code (*admit)(td_peer *peer, td_credentials *credentials, td_error *error);
  // The session goes on meanwhile, and is not destroyed until the job is done.
  void (*start_job)(td_peer *peer, td_job *job);
  // Counts and logs that one of the peer's calls is ended for having stalled.
  void (*report_stall)(td_peer *peer, const td_error *cause);
  // Takes over two descriptors, of which the second may be -1. They go to a peer that `takes_files`
  // with the next bytes that are written. Only a job may call this, while its session has no
  // output.
  void (*pass_file)(td_peer *peer, int first, int second);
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
  bool takes_files; // Whether it is on a Unix socket without TLS, and speaks native frames.
  td_peer_notes notes;
};

static inline bool td_peer_is_local(const td_peer *peer) {
  return peer->ip.size == 0;
}

#endif
