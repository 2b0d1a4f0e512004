#include "wire/http.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

static bool is_space(uint8_t byte) {
  return byte == ' ' || byte == '\t' || byte == '\r';
}

static td_span trim(td_span text) {
  while (text.size > 0 && is_space(text.data[0]))
    td_span_take(&text, 1);
  while (text.size > 0 && is_space(text.data[text.size - 1]))
    text.size--;
  return text;
}

static bool take_line(td_span *input, td_span *out_line) {
  if (!memchr(input->data, '\n', input->size)) return false;
  *out_line = trim(td_span_take_until(input, '\n'));
  return true;
}

td_span td_http_path(td_span target) {
  return td_span_take_until(&target, '?');
}

td_span td_http_bearer_token(td_span value) {
  value = trim(value);
  return td_span_is_any_case(td_span_take_until(&value, ' '), "Bearer") ? trim(value)
                                                                        : (td_span){0};
}

static td_code parse_request_line(td_span line, td_http_request *request, td_error *error) {
  request->method = td_span_take_until(&line, ' ');
  request->path = td_http_path(td_span_take_until(&line, ' '));
  if (td_span_is(line, "HTTP/1.1") || td_span_is(line, "HTTP/1.0")) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "this is no HTTP/1 request");
}

td_code td_http_parse(td_span input, td_http_request *out_request, bool *out_whole,
                      td_error *error) {
  *out_request = (td_http_request){0};
  *out_whole = false;
  bool is_at_limit = input.size >= TD_MAX_HTTP_HEAD_SIZE;
  td_span line;
  if (take_line(&input, &line)) TD_TRY(parse_request_line(line, out_request, error));
  while (!*out_whole && take_line(&input, &line)) {
    *out_whole = line.size == 0;
    if (td_span_is_any_case(td_span_take_until(&line, ':'), "Authorization"))
      out_request->token = td_http_bearer_token(line);
  }
  if (*out_whole || !is_at_limit) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "a request's head may have at most %d bytes",
                 TD_MAX_HTTP_HEAD_SIZE);
}

td_code td_http_write(const td_http_response *response, td_bytes *output, td_error *error) {
  char extra[128] = "";
  if (response->header)
    snprintf(extra, sizeof extra, "%s: %s\r\n", response->header, response->header_value);
  char head[512];
  snprintf(head, sizeof head,
           "HTTP/1.1 %s\r\ncontent-type: %s\r\ncontent-length: %zu\r\nconnection: close\r\n%s\r\n",
           response->status, response->type, response->body.size, extra);
  TD_TRY(td_bytes_append(output, head, strlen(head), error));
  return td_bytes_append(output, response->body.data,
                         response->omits_body ? 0 : response->body.size, error);
}
