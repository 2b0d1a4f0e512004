// Lets a worker look at the connections of every loop, and drop one. A connection belongs to its
// loop, so the worker has that loop run an errand, and waits for it.
#ifndef TD_DAEMON_CONNECTION_DIRECTORY_H
#define TD_DAEMON_CONNECTION_DIRECTORY_H

#include <bsd/sys/tree.h>

#include "daemon/config/config.h"
#include "service/clients/directory.h"

// A peer's place in its loop's list.
typedef struct td_peer_node {
  RB_ENTRY(td_peer_node) node;
  uint64_t id;                      // 0 until the peer is listed.
  struct td_connection *connection; // NULL if the peer has gone and left a draft.
} td_peer_node;

// The peers of one loop, by their ids. Of N loops, the first gives the ids 1, N + 1, 2N + 1 and so
// on, and the second 2, N + 2 and so on.
typedef struct td_peer_list {
  size_t index;
  pthread_t thread;
  uint64_t count; // Of all the peers that the loop has ever had.
  RB_HEAD(td_peer_tree, td_peer_node) peers;
  TAILQ_HEAD(, td_departure) departures;
  td_tasks errands; // The lock of the loop's connections guards this.
} td_peer_list;

typedef struct td_loop_directory {
  td_directory directory;
  size_t loop_count;
  pthread_mutex_t lock; // Guards `loops`. Take it before the lock of a loop's connections.
  struct td_connections *loops[TD_MAX_THREADS]; // NULL for a loop that does not run.
} td_loop_directory;

td_directory *td_loop_directory_init(td_loop_directory *directory, size_t loop_count);

#endif
