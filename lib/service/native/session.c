#include "service/native/session.h"

#include <inttypes.h>

#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "service/native/internal.h"

static td_activity_state state_of(const td_native *self) {
  if (self->is_working) return TD_WORKING;
  return self->state == WAIT ? TD_WAITING : TD_MOVING;
}

// A request has a kind once it is unpacked. Every kind is a pointer to a message, in one union.
static td_call_parts parts_of(const td_native *self) {
  bool is_reading = self->state == MESSAGE || self->state == OP;
  bool has_request =
      self->call.started && self->frame.type == TD_FRAME_REQUEST && self->call.kind != TD_OP_OTHER;
  const Tensord__V1__Request *request = self->unpacked;
  return (td_call_parts){.state = state_of(self),
                         .request = has_request ? &request->fetch->base : NULL,
                         .send = &self->send,
                         .answer = &self->answer,
                         .message_size = is_reading ? self->frame.size : 0,
                         .message_left = is_reading ? self->left : 0,
                         .unsent = td_outbox_size(&self->session.outbox)};
}

static void describe(const td_session *session, td_activity_visitor *visit, void *context) {
  const td_native *self = (const td_native *)session;
  if (self->is_working) {
    td_activities_visit(self->before_job.activities, visit, context);
    return;
  }
  td_call_parts parts = parts_of(self);
  td_activities activities = td_call_activities(&self->call, &parts);
  td_activities_visit(&activities, visit, context);
}

TD_NOINLINE static void start_work(td_native *self) {
  td_call_parts parts = parts_of(self);
  td_activity_copy_init(&self->before_job, &self->call, &parts);
  td_call_start_job(&self->call, &self->job);
}

static void end_work(void *native) {
  td_native *self = native;
  self->is_working = false;
  td_activity_copy_fini(&self->before_job, self->call.service);
}

// Call it when all has been done that can be on the loop. A worker may have the session afterwards.
static void rest(td_native *self) {
  if (self->has_lost_input) self->state = CLOSING;
  if (self->state == CLOSING) self->work = NULL;
  self->is_working = self->work && td_outbox_is_empty(&self->session.outbox);
  const char *why = self->call.transfer.why_ended;
  self->session.why_dropped = why ? why : self->call.overwriting.why_ended;
  td_call_rest(&self->call, !self->is_working && self->state != WAIT,
               self->received + self->session.outbox.total);
  if (self->is_working) start_work(self);
}

static void resume(td_session *session) {
  static const uint8_t nothing[1];
  td_native *self = (td_native *)session;
  if (self->is_working) return;
  td_bytes *stash = &self->stash;
  td_span input = {stash->size ? stash->data + self->stash_taken : nothing,
                   stash->size - self->stash_taken};
  td_native_advance(self, &input);
  if (input.size == 0) td_bytes_fini(stash);
  self->stash_taken = stash->size - input.size;
  rest(self);
}

static unsigned wants(const td_session *session) {
  const td_native *self = (const td_native *)session;
  if (self->is_working) return 0;
  bool has_output = !td_outbox_is_empty(&session->outbox);
  bool is_idle =
      td_native_is_between_requests(self) || self->state == WAIT || self->state == CLOSING;
  unsigned next = self->state == WAIT ? TD_WANTS_WAKING : TD_WANTS_INPUT;
  return (td_native_can_advance(self) ? next : 0) | (has_output ? TD_WANTS_OUTPUT : 0) |
         (self->state == CLOSING && !has_output ? TD_WANTS_CLOSE : 0) |
         (has_output || !is_idle ? TD_WANTS_PROGRESS : 0) |
         (has_output && self->stash.size > 0 ? TD_WANTS_RELIEF : 0) |
         (session->why_dropped ? TD_WANTS_DROPPING : 0);
}

static uint64_t deadline(const td_session *session) {
  const td_native *self = (const td_native *)session;
  return !self->is_working && self->state == WAIT ? self->call.deadline : UINT64_MAX;
}

static void *window(td_session *session, size_t *out_size) {
  td_native *self = (td_native *)session;
  if (self->state == OP) return td_decoder_window(self->call.decoder, out_size);
  if (self->state != UPLOAD) return NULL;
  const td_stage *stage = td_writer_stage(&self->send.writer);
  *out_size = td_min(stage->capacity - stage->size, self->left);
  return stage->data + stage->size;
}

static void receive(td_session *session, td_span input) {
  td_native *self = (td_native *)session;
  self->received += input.size;
  if (self->stop) self->stop = STOP_AFTER_REQUEST;
  if (!self->is_working) td_native_advance(self, &input);
  if (input.size > 0 && (self->is_working || self->state != CLOSING))
    self->has_lost_input |= td_bytes_append(&self->stash, input.data, input.size, NULL) != TD_OK;
  if (!self->is_working) rest(self);
}

// Whether the peer has begun a request that has had no reply.
static bool is_mid_request(const td_native *self) {
  if (self->state == MESSAGE || self->state == OP || self->state == UPLOAD || self->state == BLOCK)
    return true;
  return self->state == FRAME && self->header != HEADER_REFUSED &&
         !td_native_is_between_requests(self);
}

static void end_input(td_session *session) {
  td_native *self = (td_native *)session;
  td_error *error = &self->call.error;
  if (self->is_working) return; // Only a connection that is closing ends a working session's input.
  if (self->state == WAIT)
    td_native_reply_and_close(self,
                              td_fail(error, TD_CANCELLED, "the peer hung up during the wait"));
  else if (is_mid_request(self) && self->state == FRAME)
    td_native_reply_and_close(
        self, td_fail(error, TD_INVALID_ARGUMENT,
                      "the request was cut short: the connection ended where a frame's "
                      "header should be"));
  else if (is_mid_request(self))
    td_native_reply_and_close(self,
                              td_fail(error, TD_INVALID_ARGUMENT,
                                      "the frame was cut short: the connection ended after %" PRIu64
                                      " of its %" PRIu64 " bytes",
                                      self->frame.size - self->left, self->frame.size));
  self->state = CLOSING;
}

static void give_up(td_session *session, const td_error *cause) {
  td_native *self = (td_native *)session;
  if (self->is_working) return;
  self->call.error = *cause;
  if (is_mid_request(self) && td_native_can_advance(self))
    td_native_reply_and_close(self, TD_DEADLINE_EXCEEDED);
  self->state = CLOSING;
}

static void drain(td_session *session) {
  ((td_native *)session)->stop = STOP_AFTER_STASH;
  resume(session);
}

static void destroy(td_session *session) {
  td_native *self = (td_native *)session;
  td_native_end_call(self, TD_CANCELLED);
  td_call_fini(&self->call);
  td_outbox_fini(&session->outbox);
  td_bytes_fini(&self->stash);
  td_deallocate(self->allocator, self, sizeof *self);
}

td_code td_native_create(const td_service *service, td_peer *peer, td_session **out_session,
                         td_error *error) {
  static const td_session_ops ops = {destroy,  wants,   window, receive,  end_input, resume,
                                     deadline, give_up, drain,  describe, "native"};
  td_allocator *allocator = td_pool_overdraft_allocator(service->pool);
  td_native *self = td_allocate_zeroed(peer->allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  self->session = (td_session){.ops = &ops, .outbox.bytes.allocator = allocator};
  self->allocator = peer->allocator;
  self->stash.allocator = allocator;
  self->job = (td_job){.run = td_native_work, .done = end_work, .subject = self};
  td_call_init(&self->call, service, peer);
  *out_session = &self->session;
  return TD_OK;
}
