// One peer's conversation, with no socket: bytes go in, and bytes come out. Each protocol that the
// daemon speaks implements this.
//
// After each call the owner asks what the session wants next. Only the loop's thread may use it.
#ifndef TD_SERVICE_SESSION_H
#define TD_SERVICE_SESSION_H

#include "service/call.h"
#include "service/clients/activity.h"
#include "wire/outbox.h"

enum {
  TD_WANTS_INPUT = 1 << 0,
  TD_WANTS_OUTPUT = 1 << 1,
  TD_WANTS_CLOSE = 1 << 2,  // The session has nothing more to read or write.
  TD_WANTS_WAKING = 1 << 3, // A request waits, and nothing else can happen.
  // The session waits for its peer to finish something, and so may be holding memory for it.
  TD_WANTS_PROGRESS = 1 << 4,
  // The session holds requests from a peer that is not reading its replies.
  TD_WANTS_RELIEF = 1 << 5,
  // At least TD_BULK_SIZE of a message is still to come, and likely in small frames.
  TD_WANTS_BULK = 1 << 6,
  // Another request has cut this peer's off; `why_dropped` says why.
  TD_WANTS_DROPPING = 1 << 7,
};

enum { TD_BULK_SIZE = 256 << 10 };

typedef struct td_session td_session;

// The operations marked optional may be NULL. The functions below say what each does.
typedef struct td_session_ops {
  void (*destroy)(td_session *session);
  unsigned (*wants)(const td_session *session);
  void *(*window)(td_session *session, size_t *out_size); // Optional.
  void (*receive)(td_session *session, td_span input);
  void (*end_input)(td_session *session);
  void (*resume)(td_session *session);             // Optional.
  uint64_t (*deadline)(const td_session *session); // Optional.
  void (*give_up)(td_session *session, const td_error *cause);
  void (*drain)(td_session *session); // Optional.
  // Optional.
  void (*describe)(const td_session *session, td_activity_visitor *visit, void *context);
  const char *protocol; // See ClientInfo in tensord.proto.
} td_session_ops;

// The first member of each protocol's own struct.
struct td_session {
  const td_session_ops *ops;
  td_outbox outbox;
  const char *why_dropped;
};

// The peer's first bytes, which may be none, choose the protocol. They are not consumed.
TD_MUST_USE td_code td_session_create(const td_service *service, td_peer *peer, td_span first,
                                      td_session **out_session, td_error *error);

// Whatever was in flight is dropped. Accepts NULL.
static inline void td_session_destroy(td_session *session) {
  if (session) session->ops->destroy(session);
}

static inline unsigned td_session_wants(const td_session *session) {
  return session->ops->wants(session);
}

// For TD_WANTS_INPUT. As with td_decoder_window, bytes that were read into the window are not
// copied. Once a read has begun, all that it gave may be passed in, whatever the session wants.
static inline void *td_session_window(td_session *session, size_t *out_size) {
  *out_size = 0;
  return session->ops->window ? session->ops->window(session, out_size) : NULL;
}

static inline void td_session_receive(td_session *session, const void *data, size_t size) {
  session->ops->receive(session, (td_span){data, size});
}

static inline void td_session_end_input(td_session *session) {
  session->ops->end_input(session);
}

// Goes on after a job, when the peer has been woken, and when the deadline has come.
static inline void td_session_resume(td_session *session) {
  if (session->ops->resume) session->ops->resume(session);
}

// For TD_WANTS_OUTPUT.
static inline void td_session_output(const td_session *session,
                                     td_span out_spans[TD_OUTBOX_SPANS]) {
  td_outbox_peek(&session->outbox, out_spans);
}

static inline void td_session_wrote(td_session *session, size_t size) {
  td_outbox_drop(&session->outbox, size);
  td_session_resume(session);
}

// When to resume, on td_steady_now's clock; UINT64_MAX for never.
static inline uint64_t td_session_deadline(const td_session *session) {
  return session->ops->deadline ? session->ops->deadline(session) : UINT64_MAX;
}

// Ends with a peer that has taken too long, and tells it why if it could understand.
static inline void td_session_give_up(td_session *session, const td_error *cause) {
  session->ops->give_up(session, cause);
}

// The daemon is stopping: finish what has been received, take nothing new, and close.
static inline void td_session_drain(td_session *session) {
  if (session->ops->drain) session->ops->drain(session);
}

// Shows the visitor what each of the session's calls is doing, even one that a worker has.
static inline void td_session_describe(const td_session *session, td_activity_visitor *visit,
                                       void *context) {
  if (session->ops->describe) session->ops->describe(session, visit, context);
}

#endif
