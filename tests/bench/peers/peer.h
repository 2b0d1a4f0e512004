// What the load needs of a server's client. Each server has a program of its own, made of load.c
// and one file that defines `peer`. Everything here exits the program on any failure.
#ifndef TD_TESTS_BENCH_PEERS_PEER_H
#define TD_TESTS_BENCH_PEERS_PEER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_TENSORS = 160, MAX_CONNECTIONS = 1024 };

// Of float32. Its size is a multiple of 64.
struct tensor {
  char name[32];
  const uint8_t *data;
  size_t size;
};

struct bundle {
  unsigned number; // Below MAX_CONNECTIONS. It stands for the name too.
  char name[16];
  const struct tensor *tensors;
  size_t count;
  size_t size;    // Of the tensors, which lie end to end.
  uint64_t sends; // How many have ended, on all connections.
};

struct peer {
  // Each client has a connection of its own.
  void *(*connect)(const char *host, uint16_t port);
  // Replaces the bundle, and returns once the server has said that it holds the new one.
  void (*send)(void *client, const struct bundle *bundle);
  // Reads the whole bundle. A client that would have to copy it to `buffer` may instead leave it in
  // memory of its own, unless it `is_checked`.
  void (*fetch)(void *client, const struct bundle *bundle, uint8_t *buffer, bool is_checked);
  // May be NULL. It is called on one client, after the others have finished.
  void (*tidy)(void *client);
  // NULL if the server is a program of its own. It does not return.
  void (*serve)(uint16_t port);
};

extern const struct peer peer;

// Zeroed, and in huge pages if it is large.
void *map_memory(size_t size);

// Both are blocking TCP sockets, with no delay. But a `host` that starts with / is a Unix socket's
// path.
int dial(const char *host, uint16_t port);
int listen_on(uint16_t port);

#ifdef __cplusplus
}
#endif

#endif
