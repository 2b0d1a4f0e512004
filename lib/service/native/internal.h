// What session.c and steps.c share. Nothing else includes it.
#ifndef TD_SERVICE_NATIVE_INTERNAL_H
#define TD_SERVICE_NATIVE_INTERNAL_H

#include "service/answer.h"
#include "service/send.h"
#include "service/session.h"

enum state {
  FRAME,    // Reading a frame's header.
  MESSAGE,  // Collecting a request or a send header.
  OP,       // Decoding an op.
  WAIT,     // A request is waiting for a version, or for its computation.
  SKIP,     // Dropping the rest of a frame that has been refused.
  DESCRIBE, // Writing the pages of an answer.
  DATA,     // Writing its data.
  CLOSING,
};

enum header { NO_HEADER, HEADER_ACCEPTED, HEADER_REFUSED };

enum stop {
  NO_STOP,
  STOP_AFTER_STASH,   // The requests that we hold are still served.
  STOP_AFTER_REQUEST, // More input has come, of which we want only the rest of one.
};

typedef struct td_native td_native;
typedef void task_function(td_native *self);

struct td_native {
  td_session session;
  td_allocator *allocator; // That it came from.
  enum state state;
  td_frame_reader reader;
  td_frame frame;
  uint64_t left;      // Of that frame.
  enum header header; // What came of a send header whose op has not begun.
  bool is_large;      // Whether the request or send header was.
  bool is_following;  // Whether a request has ended since we last took up the input.
  enum stop stop;
  task_function *work;
  td_bytes message; // The frame's body, if it did not come in one piece.
  td_bytes stash;   // Input that came while we could not take it.
  size_t stash_taken;
  void *unpacked; // The request or the send header.
  td_op op;
  td_send_plan plan;
  td_answer answer;
  td_call call;
};

static inline bool td_native_is_between_requests(const td_native *self) {
  return self->state == FRAME && self->header == NO_HEADER && self->reader.size == 0;
}

static inline bool td_native_can_advance(const td_native *self) {
  return self->state != CLOSING && !self->work && !td_outbox_is_full(&self->session.outbox);
}

// Takes steps, and bytes off `input`, until it needs more input, a worker, or room to write.
void td_native_advance(td_native *self, td_span *input);

// Counts the request, and frees what it held.
void td_native_end_call(td_native *self, td_code code);

// The reply has the call's error.
void td_native_reply_and_close(td_native *self, td_code code);

#endif
