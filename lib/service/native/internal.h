// What session.c and steps.c share. Nothing else includes it.
#ifndef TD_SERVICE_NATIVE_INTERNAL_H
#define TD_SERVICE_NATIVE_INTERNAL_H

#include "service/session.h"
#include "service/store/answer.h"
#include "service/store/send.h"

enum state {
  FRAME,   // Reading a frame's header.
  MESSAGE, // Collecting a request or a send header.
  OP,      // Decoding an op.
  UPLOAD,  // Writing a frame of bare data.
  BLOCK,   // Collecting an encoded block of a send.
  WAIT,    // A request is waiting for a version, for more of one, or for its computation.
  SKIP,    // Dropping the rest of a frame that has been refused.
  ANSWER,  // Writing a bundle's description and data.
  CLOSING,
};

// What has come of a send whose last frame has not begun.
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
  td_allocator *allocator; // The allocator that the session came from.
  enum state state;
  td_frame_reader reader;
  td_frame frame;
  uint64_t left; // The bytes of that frame that are still to come.
  enum header header;
  bool is_large;     // Whether the request or send header is too large for the loop.
  bool is_following; // Whether a request has ended since we last took up the input.
  enum stop stop;
  task_function *work; // A task that needs a worker. It gets one once the outbox is empty.
  td_job job;
  // While a worker has the session, the loop touches only `stop`, the stash, and the next four.
  bool is_working;
  td_activity_copy before_job;
  bool has_lost_input;
  uint64_t received; // All the input so far.
  td_bytes message;  // The frame's body, if it did not come in one piece.
  td_bytes stash;    // Input that came while we could not take it.
  size_t stash_taken;
  void *unpacked; // The request or the send header.
  td_op op;
  td_send_state send;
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

// Runs the task in `work`, on a worker.
void td_native_work(void *native);

// Counts the request, and frees what it held.
void td_native_end_call(td_native *self, td_code code);

// The reply has the call's error.
void td_native_reply_and_close(td_native *self, td_code code);

#endif
