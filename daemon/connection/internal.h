// What the source files of daemon/connection share.
#ifndef TD_DAEMON_CONNECTION_INTERNAL_H
#define TD_DAEMON_CONNECTION_INTERNAL_H

#include "base/timeout.h"
#include "daemon/connection/connection.h"

typedef enum td_phase {
  TD_SILENT,      // The peer's first byte will tell whether the peer speaks TLS.
  TD_HANDSHAKING, // The TLS handshake is under way.
  TD_TALKING,     // The session is made when the first bytes come.
  TD_LINGERING,   // The session has ended, and the daemon waits for the peer to hang up.
} td_phase;

typedef struct td_connection {
  td_peer peer;
  td_connections *group;
  LIST_ENTRY(td_connection) open_link;
  LIST_ENTRY(td_connection) woken_link; // The group's lock guards `woken_link` and `is_woken`.
  bool is_woken;
  td_link link;
  td_loan *loan; // NULL unless the peer may still have to read pages that were lent to it.
  td_phase phase;
  td_session *session;
  td_guest guest;
  td_credentials credentials; // The credentials that the peer was last admitted with.
  bool is_admitted;           // The connection counts against --max-connections.
  bool is_outgoing;           // The daemon made the connection, so the peer needs no admission.
  int events;
  int references; // Counts the handles that are not yet closed, and the jobs under way.
  atomic_bool is_closing;
  size_t jobs;
  bool is_flowing;  // Input has come lately.
  bool was_large;   // Whether the last read that had a window was part of a large tensor.
  bool is_drained;  // The session has been told of the drain.
  size_t grace;     // During a drain, how many more bytes may be read before the session is told.
  td_timeout stall; // Runs while the peer makes no progress with a request or a reply.
  int unsent;       // The bytes that the kernel held for the peer when `stall` started.
  td_peer_node listing;
  uint64_t connected; // This and the next are on uv_now's clock.
  uint64_t last_moved;
  uint64_t bytes_received;
  uint64_t bytes_sent;
  uv_poll_t poll;
  uv_timer_t timer; // Waits for a stall, a lull in the input, or the session's deadline.
} td_connection;

static inline bool td_connection_wants(const td_connection *self, unsigned what) {
  return !self->is_closing && self->session && (td_session_wants(self->session) & what);
}

// life.c

// Does what the connection's phase calls for, given the events of its socket.
void td_connection_step(td_connection *self, int events);
void td_connection_on_woken(td_connection *self);

// Writes what the socket takes, and arranges for whatever the session wants next.
void td_connection_settle(td_connection *self);
void td_connection_watch(td_connection *self, int events);

// td_connection_drop tells the peer and the log the cause, and then closes the connection.
void td_connection_drop(td_connection *self, td_drop reason, const td_error *cause);
void td_connection_close(td_connection *self);
void td_connection_end_session(td_connection *self);
void td_connection_release(td_connection *self);

// traffic.c. Each of its functions closes the connection if the link has failed.

// Both functions move up to one turn's worth of bytes, for as long as the session wants that.
void td_connection_read(td_connection *self);
void td_connection_write(td_connection *self);

// Reads once, with no session, into the group's `input`. Returns the size.
size_t td_connection_read_shared(td_connection *self);

// timer.c

// Starts the timer for whatever is due first. `next` is the result of td_session_wants.
void td_connection_set_timer(td_connection *self, unsigned next);
void td_connection_linger(td_connection *self);
void td_connection_close_once_heard(td_connection *self);

// jobs.c

void td_jobs_init(td_connections *group);

// Call this function once the doorbell is closed. The loop runs on until the jobs under way have
// ended.
void td_jobs_close(td_connections *group);

// Implements `start_job` of td_peer_ops.
void td_connection_start_job(td_peer *peer, td_job *job);

// group.c

// Implements `wake` of td_peer_ops.
void td_connection_wake(void *connection);

// directory.c

void td_peer_list_init(td_connections *group, size_t index);

// Call this function once the connections are closed.
void td_peer_list_close(td_connections *group);

// Gives a connection that a peer has made its id.
void td_connection_list(td_connection *self);

// Call this function before the connection is dismissed. It does nothing for one that has no id.
void td_connection_unlist(td_connection *self);

// admission.c

// Implements `admit` of td_peer_ops.
td_code td_connection_admit(td_peer *peer, td_credentials *credentials, td_error *error);

// Admits a peer whose address, certificate or last token is enough. Any other peer goes to the
// lobby.
void td_connection_review(td_connection *connection);

// Gives up the connection's place, in the lobby or among the admitted.
void td_connection_dismiss(td_connection *connection);

// Counts and logs the reason why the daemon is ending the connection.
void td_connection_report(td_connection *connection, td_drop drop, const td_error *cause);

#endif
