#include "service/monitor/monitor.h"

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

static td_http_response show_health(const td_metrics *metrics, td_bytes *text) {
  const char *trouble = td_metrics_trouble(metrics);
  return trouble ? td_monitor_say(UNAVAILABLE, trouble, text)
                 : td_monitor_say("200 OK", "ok", text);
}

static td_http_response show_readiness(const td_service *service, td_bytes *text) {
  td_error error;
  return td_following_check_ready(service->following, &error)
             ? td_monitor_say(UNAVAILABLE, error.message, text)
             : show_health(service->metrics, text);
}

static td_http_response show(const td_service *service, const td_http_request *request,
                             td_bytes *text) {
  if (!td_span_is(request->method, "GET") && !td_span_is(request->method, "HEAD"))
    return with_header(td_monitor_say("405 Method Not Allowed",
                                      "but for gRPC, only GET and HEAD are allowed", text),
                       "allow", "GET, HEAD");
  if (td_span_is(request->path, "/metrics")) return show_metrics(service, text);
  if (td_span_is(request->path, "/healthz")) return show_health(service->metrics, text);
  if (td_span_is(request->path, "/readyz")) return show_readiness(service, text);
  return td_monitor_say("404 Not Found", "there are only /metrics, /healthz and /readyz", text);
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
  td_error error;
  td_code code = peer->ops->admit(peer, &credentials, &error);
  *out_is_admitted = code == TD_OK;
  td_http_response response = code ? refuse(&error, text) : show(service, request, text);
  td_credentials_fini(&credentials);
  response.omits_body = td_span_is(request->method, "HEAD");
  return response;
}
