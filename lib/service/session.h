// One peer's conversation in native frames, with no socket: bytes go in, and bytes come out.
//
// After each call the owner asks what the session wants next. One thread at a time may use it.
#ifndef TD_SERVICE_SESSION_H
#define TD_SERVICE_SESSION_H

#include "service/call.h"
#include "wire/outbox.h"

typedef struct td_session td_session;

enum {
  TD_WANTS_INPUT = 1 << 0,
  TD_WANTS_OUTPUT = 1 << 1,
  TD_WANTS_WORK = 1 << 2,   // The next step is too slow for an event loop.
  TD_WANTS_CLOSE = 1 << 3,  // All has been said.
  TD_WANTS_WAKING = 1 << 4, // A request waits for a version.
};

TD_MUST_USE td_code td_session_create(const td_service *service, td_peer peer,
                                      td_session **out_session, td_error *error);

// Whatever was in flight is dropped. Accepts NULL.
void td_session_destroy(td_session *session);

unsigned td_session_wants(const td_session *session);

// Whether the session waits for its peer to finish something, and so may be holding memory for it.
bool td_session_is_busy(const td_session *session);

// For TD_WANTS_INPUT. As with td_decoder_window, bytes that were read into the window are not
// copied. Once a read has begun, all that it gave may be passed in, whatever the session wants.
void *td_session_window(td_session *session, size_t *out_size);
void td_session_receive(td_session *session, const void *data, size_t size);
void td_session_end_input(td_session *session);

// For TD_WANTS_OUTPUT.
void td_session_output(const td_session *session, td_span out_spans[TD_OUTBOX_SPANS]);
void td_session_wrote(td_session *session, size_t size);

// For TD_WANTS_WORK: call the first on a worker thread, then the second back on the loop.
void td_session_work(td_session *session);
void td_session_resume(td_session *session);

// For TD_WANTS_WAKING: call td_session_resume on the loop once the peer's waker has been called, or
// this time on td_steady_now's clock has come. If the peer hangs up, call td_session_end_input.
uint64_t td_session_deadline(const td_session *session);

// Whether it holds memory for a peer that is not reading its replies.
bool td_session_has_backlog(const td_session *session);

// Gives up on a peer that has made no progress, and tells it why if it could understand.
void td_session_time_out(td_session *session, uint64_t milliseconds);

#endif
