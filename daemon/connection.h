// Moves bytes between one socket and its session, on one loop's thread.
#ifndef TD_DAEMON_CONNECTION_H
#define TD_DAEMON_CONNECTION_H

#include <sys/queue.h>
#include <uv.h>

#include "service/call.h"

// What the connections of one loop share.
typedef struct td_connections {
  uv_loop_t *loop;
  const td_service *service;
  uint64_t stall_timeout;
  LIST_HEAD(, td_connection) open;
  // Those that a sender on any thread has woken.
  pthread_mutex_t lock;
  LIST_HEAD(, td_connection) woken;
  uv_async_t *doorbell; // NULL once it is closed.
  // They all read into this, so that an idle connection holds no buffer.
  uint8_t input[128 << 10];
} td_connections;

// Takes over a non-blocking socket, and closes it if it cannot be served.
void td_connection_open(td_connections *connections, int socket);

// Call it when the doorbell rings.
void td_connections_wake(td_connections *connections);

// Each is freed once the loop has run its close callbacks.
void td_connections_close(td_connections *connections);

#endif
