#include "service/monitor/monitor.h"

#include "service/authorize.h"
#include "service/follow/following.h"
#include "service/monitor/prometheus.h"

#define UNAVAILABLE "503 Service Unavailable"

// Short of memory, the status alone must do.
td_http_response td_monitor_say(const char *status, const char *line, td_bytes *text) {
  if (td_bytes_append(text, line, strlen(line), NULL) || td_bytes_append(text, "\n", 1, NULL))
    text->size = 0;
  return (td_http_response){
      .status = status, .type = "text/plain; charset=utf-8", .body = {text->data, text->size}};
}

static td_http_response with_header(td_http_response response, const char *name,
                                    const char *value) {
  response.header = name;
  response.header_value = value;
  return response;
}

static td_http_response show_metrics(const td_service *service, td_bytes *text) {
  td_error error;
  if (td_prometheus_write(service, text, &error) == TD_OK)
    return (td_http_response){
        .status = "200 OK", .type = TD_PROMETHEUS_TYPE, .body = {text->data, text->size}};
  td_bytes_fini(text);
  return td_monitor_say(UNAVAILABLE, error.message, text);
}

static bool is_probe(const td_http_request *request) {
  return td_span_is(request->path, "/healthz") || td_span_is(request->path, "/readyz");
}

static bool only_reads(const td_http_request *request) {
  return td_span_is(request->method, "GET") || td_span_is(request->method, "HEAD");
}

// The cause of trouble may name a bundle or a source, so not everyone is told it.
static td_http_response answer_probe(const td_service *service, td_span path, bool tells_cause,
                                     td_bytes *text) {
  td_error error;
  bool is_behind =
      td_span_is(path, "/readyz") && td_following_check_ready(service->following, &error) != TD_OK;
  const char *trouble = is_behind ? error.message : td_metrics_trouble(service->metrics);
  return trouble ? td_monitor_say(UNAVAILABLE, tells_cause ? trouble : "unavailable", text)
                 : td_monitor_say("200 OK", "ok", text);
}

static td_http_response forbid_metrics(const td_service *service, const td_peer *peer,
                                       const td_principal *principal, const td_error *cause,
                                       td_bytes *text) {
  const td_audit *audit = &service->audit;
  if (audit->record_refusal)
    audit->record_refusal(audit->context, principal, audit->name_peer(peer).text, "metrics", cause);
  return td_monitor_say("403 Forbidden", cause->message, text);
}

static td_http_response show(const td_service *service, const td_peer *peer,
                             const td_principal *principal, const td_http_request *request,
                             td_bytes *text) {
  if (!only_reads(request))
    return with_header(td_monitor_say("405 Method Not Allowed",
                                      "but for gRPC, only GET and HEAD are allowed", text),
                       "allow", "GET, HEAD");
  td_error error;
  bool sees_all = td_principal_check(principal, TD_TO_READ, NULL, &error) == TD_OK;
  if (is_probe(request)) return answer_probe(service, request->path, sees_all, text);
  if (!td_span_is(request->path, "/metrics"))
    return td_monitor_say("404 Not Found", "there are only /metrics, /healthz and /readyz", text);
  return sees_all ? show_metrics(service, text)
                  : forbid_metrics(service, peer, principal, &error, text);
}

static td_http_response refuse(const td_error *cause, td_bytes *text) {
  return with_header(td_monitor_say("401 Unauthorized", cause->message, text), "www-authenticate",
                     "Bearer");
}

td_http_response td_monitor_answer(const td_service *service, td_peer *peer,
                                   const td_http_request *request, td_bytes *text,
                                   bool *out_is_admitted) {
  td_credentials credentials = peer->ops->make_credentials(request->token);
  credentials.is_for_monitor = true;
  credentials.is_optional = !credentials.has_token && is_probe(request) && only_reads(request);
  td_error error;
  td_code code = peer->ops->admit(peer, &credentials, &error);
  *out_is_admitted = code == TD_OK;
  td_http_response response =
      code == TD_OK             ? show(service, peer, credentials.principal, request, text)
      : credentials.is_optional ? answer_probe(service, request->path, false, text)
                                : refuse(&error, text);
  td_credentials_fini(&credentials);
  response.omits_body = td_span_is(request->method, "HEAD");
  return response;
}
