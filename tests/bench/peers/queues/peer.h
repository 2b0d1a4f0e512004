// What the load on a queue needs of a server's client. Each server has a program of its own, made
// of load.c and one file that defines `queue_peer`. Everything here exits the program on any
// failure.
#ifndef TD_TESTS_BENCH_PEERS_QUEUES_PEER_H
#define TD_TESTS_BENCH_PEERS_QUEUES_PEER_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_BATCH = 256, WAIT_MILLISECONDS = 20 };

struct load {
  const char *host; // Or a Unix socket's path.
  uint16_t port;
  size_t size;   // Of an item. It is a multiple of 64.
  size_t batch;  // The items of one push, and the most of one pop.
  size_t window; // The most items that have been pushed and not yet popped.
};

typedef void item_visitor(void *context, const uint8_t *data);

struct queue_peer {
  // Each client has a connection of its own, and a number. Client 0 is made first.
  void *(*connect)(const struct load *load, unsigned number);
  // Pushes a batch of items that lie end to end, and returns once the server has said that it holds
  // them all.
  void (*push)(void *client, const uint8_t *items);
  // Confirms the client's last items, and in the same round trip waits WAIT_MILLISECONDS for more.
  // Returns how many it has shown to the visitor.
  size_t (*pop)(void *client, item_visitor *visit, void *context);
  // The items that have been popped and not confirmed.
  size_t (*count_unconfirmed)(void *client);
};

extern const struct queue_peer queue_peer;

#endif
