#include "service/http.h"

#include <stdio.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "service/prometheus.h"
#include "wire/http.h"

struct http {
  td_session session;
  const td_service *service;
  td_peer *peer;
  td_bytes head;
  bool omits_body;
  bool is_answered;
};

static void respond(struct http *self, td_http_response response) {
  response.omits_body = self->omits_body;
  td_bytes *output = &self->session.outbox.bytes;
  if (td_http_write(&response, output, NULL) != TD_OK) td_bytes_fini(output);
  self->is_answered = true;
}

static void say(struct http *self, const char *status, const char *headers, const char *text) {
  char line[sizeof(td_error) + 1];
  snprintf(line, sizeof line, "%s\n", text);
  respond(self, (td_http_response){.status = status, .headers = headers, .body = td_span_of(line)});
}

static void serve_metrics(struct http *self) {
  td_bytes text = {.allocator = self->head.allocator};
  td_error error;
  if (td_prometheus_write(self->service, &text, &error) == TD_OK)
    respond(self, (td_http_response){.status = "200 OK",
                                     .type = TD_PROMETHEUS_TYPE,
                                     .body = {text.data, text.size}});
  else
    say(self, "503 Service Unavailable", NULL, error.message);
  td_bytes_fini(&text);
}

static void serve_health(struct http *self) {
  static const char *const texts[] = {
      [TD_HEALTHY] = "ok", [TD_STUCK] = "an event loop is stuck", [TD_STOPPING] = "stopping"};
  td_health health = self->service->metrics->health;
  say(self, health == TD_HEALTHY ? "200 OK" : "503 Service Unavailable", NULL, texts[health]);
}

static void serve(struct http *self, const td_http_request *request) {
  self->omits_body = td_span_is(request->method, "HEAD");
  td_pass pass = self->peer->ops->make_pass(request->token);
  td_error error;
  td_code code = self->peer->ops->admit(self->peer, &pass, &error);
  if (code == TD_UNAUTHENTICATED)
    say(self, "401 Unauthorized", "WWW-Authenticate: Bearer\r\n", error.message);
  else if (code)
    say(self, "503 Service Unavailable", NULL, error.message);
  else if (!self->omits_body && !td_span_is(request->method, "GET"))
    say(self, "405 Method Not Allowed", "Allow: GET, HEAD\r\n", "only GET and HEAD are allowed");
  else if (td_span_is(request->path, "/metrics"))
    serve_metrics(self);
  else if (td_span_is(request->path, "/healthz"))
    serve_health(self);
  else
    say(self, "404 Not Found", NULL, "there are only /metrics and /healthz");
}

static void receive(td_session *session, td_span input) {
  struct http *self = (struct http *)session;
  if (self->is_answered) return;
  td_bytes *head = &self->head;
  td_http_request request;
  bool is_whole;
  td_error error;
  size_t size = td_min(input.size, TD_MAX_HTTP_HEAD_SIZE - head->size);
  if (td_bytes_append(head, input.data, size, &error))
    say(self, "503 Service Unavailable", NULL, error.message);
  else if (td_http_parse((td_span){head->data, head->size}, &request, &is_whole, &error))
    say(self, "400 Bad Request", NULL, error.message);
  else if (is_whole)
    serve(self, &request);
}

static void end_input(td_session *session) {
  struct http *self = (struct http *)session;
  if (!self->is_answered) say(self, "400 Bad Request", NULL, "the request was cut short");
}

static void give_up(td_session *session, const td_error *cause) {
  struct http *self = (struct http *)session;
  if (!self->is_answered) say(self, "408 Request Timeout", NULL, cause->message);
}

static unsigned wants(const td_session *session) {
  if (!((const struct http *)session)->is_answered) return TD_WANTS_INPUT | TD_WANTS_PROGRESS;
  return td_outbox_is_empty(&session->outbox) ? TD_WANTS_CLOSE
                                              : TD_WANTS_OUTPUT | TD_WANTS_PROGRESS;
}

static void destroy(td_session *session) {
  struct http *self = (struct http *)session;
  td_outbox_fini(&session->outbox);
  td_bytes_fini(&self->head);
  td_deallocate(self->head.allocator, self, sizeof *self);
}

td_code td_http_create(const td_service *service, td_peer *peer, td_session **out_session,
                       td_error *error) {
  static const td_session_ops ops = {.destroy = destroy,
                                     .wants = wants,
                                     .receive = receive,
                                     .end_input = end_input,
                                     .give_up = give_up};
  td_allocator *allocator = td_pool_overdraft_allocator(service->pool);
  struct http *self = td_allocate(allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (struct http){.session = {.ops = &ops, .outbox.bytes.allocator = allocator},
                        .service = service,
                        .peer = peer,
                        .head.allocator = allocator};
  *out_session = &self->session;
  return TD_OK;
}
