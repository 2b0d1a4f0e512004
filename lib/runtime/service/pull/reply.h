// Reads the body of a RecvTensor response as it arrives, or of any response with the same fields,
// or of an EnqueueResponse that has one tensor.
#ifndef TD_RUNTIME_SERVICE_PULL_REPLY_H
#define TD_RUNTIME_SERVICE_PULL_REPLY_H

#include "codec/decoder.h"
#include "protobuf/walker.h"
#include "wire/grpc.h"

// To start a reply, set `allocator`, `error` and `is_enqueue`, and leave the other members zero. A
// reply must not move.
typedef struct td_pull_reply {
  td_allocator *allocator;
  // Receives every failure. After a failure, only td_pull_reply_fini may be called.
  td_error *error;
  bool is_enqueue;
  uint8_t prefix[TD_GRPC_PREFIX_SIZE];
  uint8_t prefix_size;
  uint64_t left; // The bytes of the message that are still to come.
  td_walker walker;
  td_decoder *decoder; // Made when the tensor begins.
  bool is_dead;
} td_pull_reply;

void td_pull_reply_fini(td_pull_reply *reply);

// Returns the place where the next bytes belong, as td_decoder_window does.
void *td_pull_reply_window(td_pull_reply *reply, size_t *out_size);

TD_MUST_USE td_code td_pull_reply_feed(td_pull_reply *reply, td_span data);

// Returns whether td_pull_reply_finish would take too long for an event loop. Any thread may call
// td_pull_reply_finish.
bool td_pull_reply_is_slow(const td_pull_reply *reply);

// Gives the tensor, which the reply owns, or NULL if the tensor is dead.
TD_MUST_USE td_code td_pull_reply_finish(td_pull_reply *reply, td_tensor **out_tensor);

#endif
