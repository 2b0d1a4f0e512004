// Moves bytes between one link and its session, on one loop's thread.
#ifndef TD_DAEMON_CONNECTION_CONNECTION_H
#define TD_DAEMON_CONNECTION_CONNECTION_H

#include "daemon/access/lobby.h"
#include "daemon/connection/directory.h"
#include "daemon/connection/loans.h"
#include "daemon/daemon.h"
#include "service/session.h"

// What the connections of one loop share.
typedef struct td_connections {
  td_daemon *daemon;
  td_meter *meter;
  uv_loop_t *loop;
  LIST_HEAD(, td_connection) open;
  td_peer_list peers;
  td_lobby lobby;
  td_loans loans;
  bool is_draining;
  // The generation of the access policy that the connections were last checked against.
  uint64_t generation;
  size_t job_count;
  uv_async_t job_bell;  // A worker signals this handle when it has finished a job.
  pthread_mutex_t lock; // Guards `finished_jobs`, `woken` and `doorbell`.
  td_tasks finished_jobs;
  LIST_HEAD(td_woken, td_connection) woken; // The connections that are to be resumed.
  uv_async_t *doorbell;                     // NULL once the handle is closed.
  // All connections read into this buffer, so that an idle connection holds none of its own.
  uint8_t input[128 << 10];
} td_connections;

// `connections` must be zeroed, up to `input`. The doorbell is signalled when a connection is
// woken, and when the last connection closes during a drain.
void td_connections_init(td_connections *connections, td_daemon *daemon, size_t index,
                         uv_async_t *doorbell);

// Lets workers reach the connections through the daemon's directory. Call this function first on
// the loop's thread.
void td_connections_join_directory(td_connections *connections);

// Does what workers have asked through the directory. Call it when the doorbell is signalled.
void td_connections_run_errands(td_connections *connections);

// Takes over the link, and closes the link if its peer cannot be served.
void td_connection_open(td_connections *connections, td_link link);

// Runs a session on a link that the daemon has made. The connection takes over the link and the
// session, unless the result is NULL. Nothing happens until the first td_connection_resume.
td_peer *td_connection_adopt(td_connections *connections, td_link link, td_session *session);

// Resumes the peer's session at once, on the loop's thread. The session may be gone afterwards.
void td_connection_resume(td_peer *peer);

// Resumes the connections that have been woken. Call this function when the doorbell is signalled.
void td_connections_wake(td_connections *connections);

// If the access policy has changed, sends the peers that it no longer admits back to the lobby.
void td_connections_review(td_connections *connections);

// Has each connection finish the requests that have reached it, and then close.
void td_connections_drain(td_connections *connections);

// Closes every connection. A connection is freed once the loop has run its close callbacks.
void td_connections_close(td_connections *connections);

#endif
