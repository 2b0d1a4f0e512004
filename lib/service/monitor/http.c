#include "service/monitor/http.h"

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "service/monitor/monitor.h"

struct http {
  td_session session;
  const td_service *service;
  td_peer *peer;
  td_bytes text;
  bool is_answered;
  size_t head_size;
  uint8_t head[TD_MAX_HTTP_HEAD_SIZE];
};

static void respond(struct http *self, td_http_response response) {
  td_bytes *output = &self->session.outbox.bytes;
  if (td_http_write(&response, output, NULL) != TD_OK) td_bytes_fini(output);
  td_bytes_fini(&self->text);
  self->is_answered = true;
}

static void say(struct http *self, const char *status, const char *line) {
  respond(self, td_monitor_say(status, line, &self->text));
}

static void receive(td_session *session, td_span input) {
  struct http *self = (struct http *)session;
  if (self->is_answered) return;
  size_t size = td_min(input.size, sizeof self->head - self->head_size);
  memcpy(self->head + self->head_size, input.data, size);
  self->head_size += size;
  td_http_request request;
  bool is_whole;
  td_error error;
  if (td_http_parse((td_span){self->head, self->head_size}, &request, &is_whole, &error))
    say(self, "400 Bad Request", error.message);
  else if (is_whole)
    respond(self,
            td_monitor_answer(self->service, self->peer, &request, &self->text, &(bool){false}));
}

static void end_input(td_session *session) {
  struct http *self = (struct http *)session;
  if (!self->is_answered) say(self, "400 Bad Request", "the request was cut short");
}

static void give_up(td_session *session, const td_error *cause) {
  struct http *self = (struct http *)session;
  if (!self->is_answered) say(self, "408 Request Timeout", cause->message);
}

static unsigned wants(const td_session *session) {
  if (!((const struct http *)session)->is_answered) return TD_WANTS_INPUT | TD_WANTS_PROGRESS;
  return td_outbox_is_empty(&session->outbox) ? TD_WANTS_CLOSE
                                              : TD_WANTS_OUTPUT | TD_WANTS_PROGRESS;
}

static void destroy(td_session *session) {
  struct http *self = (struct http *)session;
  td_outbox_fini(&session->outbox);
  td_deallocate(self->text.allocator, self, sizeof *self);
}

td_code td_http_create(const td_service *service, td_peer *peer, td_session **out_session,
                       td_error *error) {
  static const td_session_ops ops = {.protocol = "http",
                                     .destroy = destroy,
                                     .wants = wants,
                                     .receive = receive,
                                     .end_input = end_input,
                                     .give_up = give_up};
  td_allocator *allocator = peer->allocator;
  struct http *self = td_allocate(allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (struct http){.session = {.ops = &ops, .outbox.bytes.allocator = allocator},
                        .service = service,
                        .peer = peer,
                        .text.allocator = allocator};
  *out_session = &self->session;
  return TD_OK;
}
