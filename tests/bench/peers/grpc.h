// Unary gRPC calls on nghttp2, several at once. It does less than a gRPC library: a request's large
// parts are never copied, and a reply is copied once and not parsed.
#ifndef TD_TESTS_BENCH_PEERS_GRPC_H
#define TD_TESTS_BENCH_PEERS_GRPC_H

#include "base/span.h"

struct channel;

enum { PREFIX_SIZE = 5 };

// Set the first five fields, and leave the rest zero.
struct call {
  const char *path;
  td_span *parts; // Of the request. They are used up, and the first is left free for the prefix.
  size_t count;
  uint8_t *tail; // Takes the last `tail_size` bytes of the reply, or all of a shorter one.
  size_t tail_size;

  size_t received; // Of the reply, with its prefix.
  size_t unsent;
  uint8_t prefix[PREFIX_SIZE]; // The request's, and then the reply's.
};

struct channel *channel_connect(const char *host, uint16_t port);

// Returns when all have succeeded.
void channel_call(struct channel *self, struct call *calls, size_t count);

#endif
