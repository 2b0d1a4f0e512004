// Reads the body of a RecvTensor response as it arrives.
#ifndef TD_SERVICE_PULL_REPLY_H
#define TD_SERVICE_PULL_REPLY_H

#include "codec/decoder.h"
#include "codec/walker.h"
#include "wire/grpc.h"

// To start one, set the first two members and leave the rest zero. It must not move.
typedef struct td_pull_reply {
  td_allocator *allocator;
  td_error *error; // For every failure, after which only td_pull_reply_fini may follow.
  uint8_t prefix[TD_GRPC_PREFIX_SIZE];
  uint8_t prefix_size;
  uint64_t left; // Of the message.
  td_walker walker;
  td_decoder *decoder; // Made when the tensor begins.
  bool is_dead;
} td_pull_reply;

void td_pull_reply_fini(td_pull_reply *reply);

// As td_decoder_window.
void *td_pull_reply_window(td_pull_reply *reply, size_t *out_size);

TD_MUST_USE td_code td_pull_reply_feed(td_pull_reply *reply, td_span data);

// Whether td_pull_reply_finish would take too long for an event loop. Any thread may call that.
bool td_pull_reply_is_slow(const td_pull_reply *reply);

// The tensor belongs to the reply, and is NULL if it is dead.
TD_MUST_USE td_code td_pull_reply_finish(td_pull_reply *reply, td_tensor **out_tensor);

#endif
