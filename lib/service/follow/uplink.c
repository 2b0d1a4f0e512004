#include "service/follow/uplink.h"

#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "service/message.h"

enum { READ_SIZE = 16 << 10 };

void td_uplink_close(td_uplink *uplink) {
  if (uplink->stream) uplink->connector->close(uplink->stream);
  uplink->stream = NULL;
  uplink->unanswered = uplink->input_taken = 0;
  td_bytes_fini(&uplink->input);
}

static td_code close_on_failure(td_uplink *self, td_code code) {
  if (code) td_uplink_close(self);
  return code;
}

td_code td_uplink_reject(td_uplink *uplink, const char *fault, td_error *error) {
  return close_on_failure(uplink, td_fail(error, TD_INTERNAL, "it broke the protocol: %s", fault));
}

static td_allocator *allocator_of(const td_uplink *self) {
  return td_request_allocator(self->service, 0);
}

static td_code check_patience(const td_uplink *self, uint64_t silent_since, td_error *error) {
  if (*self->is_stopping) return td_fail(error, TD_CANCELLED, "the follower is stopping");
  if (!self->stream) return td_fail(error, TD_UNAVAILABLE, "the connection was lost");
  if (td_steady_now() - silent_since < self->patience) return TD_OK;
  return td_fail(error, TD_UNAVAILABLE, "it has been silent for %g s",
                 (double)self->patience / 1e6);
}

// Writing

static td_code write_all(td_uplink *self, td_span data, td_error *error) {
  for (uint64_t silent_since = td_steady_now(); data.size > 0;) {
    size_t size;
    TD_TRY(check_patience(self, silent_since, error));
    TD_TRY(self->connector->write(self->stream, data, &size, error));
    if (td_span_take(&data, size).size > 0) silent_since = td_steady_now();
    td_count(&self->service->metrics->meters->bytes_sent, size);
  }
  return TD_OK;
}

td_code td_uplink_ask(td_uplink *uplink, Tensord__V1__Request__KindCase kind, const void *message,
                      td_error *error) {
  // Every kind is a pointer to a message, in one union.
  Tensord__V1__Request request = TENSORD__V1__REQUEST__INIT;
  request.kind_case = kind;
  request.fetch = (void *)message;
  td_frame frame = {TD_FRAME_REQUEST, tensord__v1__request__get_packed_size(&request)};
  td_bytes bytes = {.allocator = td_request_allocator(uplink->service, frame.size)};
  td_code code = td_bytes_reserve(&bytes, TD_MAX_FRAME_HEADER_SIZE + frame.size, error);
  if (code == TD_OK) {
    bytes.size = td_frame_write(frame, bytes.data);
    bytes.size += tensord__v1__request__pack(&request, bytes.data + bytes.size);
    code = write_all(uplink, td_bytes_span(&bytes), error);
    explicit_bzero(bytes.data, bytes.size); // It may have had the token.
  }
  td_bytes_fini(&bytes);
  return close_on_failure(uplink, code);
}

// Reading

static td_code receive(td_uplink *self, void *data, size_t capacity, size_t *out_size,
                       td_error *error) {
  uint64_t began = td_steady_now();
  for (*out_size = 0; *out_size == 0;) {
    uint64_t asked = td_steady_now();
    TD_TRY(check_patience(self, began, error));
    TD_TRY(self->connector->read(self->stream, data, capacity, out_size, error));
    td_count(&self->service->metrics->meters->bytes_received, *out_size);
    if (self->observe) TD_TRY(self->observe(self->context, td_steady_now() - asked, error));
  }
  return TD_OK;
}

static td_code read_some(td_uplink *self, void *data, size_t capacity, size_t *out_size,
                         td_error *error) {
  td_bytes *input = &self->input;
  if (self->input_taken == input->size) {
    if (capacity >= READ_SIZE) return receive(self, data, capacity, out_size, error);
    input->allocator = allocator_of(self);
    input->size = self->input_taken = 0;
    TD_TRY(td_bytes_reserve(input, READ_SIZE, error));
    TD_TRY(receive(self, input->data, READ_SIZE, &input->size, error));
  }
  *out_size = td_min(capacity, input->size - self->input_taken);
  memcpy(data, input->data + self->input_taken, *out_size);
  self->input_taken += *out_size;
  return TD_OK;
}

td_code td_uplink_read_some(td_uplink *uplink, void *data, size_t capacity, size_t *out_size,
                            td_error *error) {
  return close_on_failure(uplink, read_some(uplink, data, capacity, out_size, error));
}

td_code td_uplink_read(td_uplink *uplink, void *data, size_t size, td_error *error) {
  for (size_t done = 0, got; done < size; done += got)
    TD_TRY(td_uplink_read_some(uplink, (uint8_t *)data + done, size - done, &got, error));
  return TD_OK;
}

static td_code read_frame(td_uplink *self, td_frame *out_frame, td_error *error) {
  uint8_t header[TD_MAX_FRAME_HEADER_SIZE];
  TD_TRY(td_uplink_read(self, header, 1, error));
  uint8_t type = header[0];
  if (type != TD_FRAME_MESSAGE && type != TD_FRAME_DATA && type != TD_FRAME_BLOCK)
    return td_uplink_reject(self, "it sent no frame of tensord's", error);
  size_t size = td_frame_write((td_frame){type, 0}, header) - 1;
  TD_TRY(td_uplink_read(self, header, size, error));
  *out_frame = (td_frame){type, td_load_big_endian(header, size)};
  return TD_OK;
}

static td_code report_status(td_uplink *self, const Tensord__V1__Reply *reply, td_error *error) {
  if (reply->closing) td_uplink_close(self);
  if (reply->code == TD_OK) return TD_OK;
  td_span message = td_span_of_field(reply->message);
  if (message.size == 0) message = td_span_of("it refused, and gave no cause");
  td_escape((const char *)message.data, message.size, error->message, sizeof error->message);
  return reply->code > 0 && reply->code < TD_CODES ? (td_code)reply->code : TD_UNKNOWN;
}

static td_code read_reply_body(td_uplink *self, td_frame frame, td_arena *arena,
                               Tensord__V1__Reply **out_reply, td_error *error) {
  if (frame.type != TD_FRAME_MESSAGE || frame.size > TD_MAX_REPLY_SIZE)
    return td_uplink_reject(self, "a reply was due, and another frame came", error);
  td_bytes body = {.allocator = allocator_of(self)};
  td_code code = td_bytes_reserve(&body, frame.size, error);
  if (code == TD_OK) code = td_uplink_read(self, body.data, body.size = frame.size, error);
  if (code == TD_OK)
    code = td_message_unpack(&tensord__v1__reply__descriptor, td_bytes_span(&body), arena,
                             out_reply, error);
  td_bytes_fini(&body);
  if (code) return close_on_failure(self, code == TD_INVALID_ARGUMENT ? TD_INTERNAL : code);
  return report_status(self, *out_reply, error);
}

td_code td_uplink_read_reply(td_uplink *uplink, td_arena *arena, Tensord__V1__Reply **out_reply,
                             td_error *error) {
  td_frame frame;
  TD_TRY(read_frame(uplink, &frame, error));
  return read_reply_body(uplink, frame, arena, out_reply, error);
}

static td_code await_frame(td_uplink *self, td_frame *out_frame, td_error *error) {
  do
    TD_TRY(read_frame(self, out_frame, error));
  while (out_frame->size == 0);
  return TD_OK;
}

td_code td_uplink_await_reply(td_uplink *uplink, td_arena *arena, Tensord__V1__Reply **out_reply,
                              td_error *error) {
  td_frame frame;
  TD_TRY(await_frame(uplink, &frame, error));
  return read_reply_body(uplink, frame, arena, out_reply, error);
}

td_code td_uplink_await_data(td_uplink *uplink, td_frame *out_frame, td_error *error) {
  TD_TRY(await_frame(uplink, out_frame, error));
  if (out_frame->type != TD_FRAME_MESSAGE) return TD_OK;
  td_arena arena = {.allocator = allocator_of(uplink)};
  Tensord__V1__Reply *reply;
  td_code code = read_reply_body(uplink, *out_frame, &arena, &reply, error);
  td_arena_fini(&arena);
  return code ? code : td_uplink_reject(uplink, "data was due, and a reply came", error);
}

// Opening

// The request also times the round trip, through any proxy too.
static td_code authenticate(td_uplink *self, const char *token, td_error *error) {
  Tensord__V1__AuthenticateRequest request = TENSORD__V1__AUTHENTICATE_REQUEST__INIT;
  request.token = td_text_field(token);
  uint64_t began = td_steady_now();
  TD_TRY(td_uplink_ask(self, TENSORD__V1__REQUEST__KIND_AUTHENTICATE, &request, error));
  td_arena arena = {.allocator = allocator_of(self)};
  Tensord__V1__Reply *reply;
  td_code code = td_uplink_read_reply(self, &arena, &reply, error);
  td_arena_fini(&arena);
  self->round_trip = td_min(self->round_trip, td_steady_now() - began);
  return close_on_failure(self, code);
}

td_code td_uplink_open(td_uplink *uplink, const char *address, const td_uplink *referrer,
                       td_error *error) {
  td_connector *connector = uplink->connector;
  if (uplink->stream && (uplink->generation == connector->generation || uplink->unanswered))
    return TD_OK;
  td_uplink_close(uplink);
  uplink->generation = connector->generation;
  td_stream_plan plan = {.address = address,
                         .is_referral = referrer,
                         .referrer = referrer ? referrer->stream : NULL,
                         .deadline = td_steady_now() + uplink->patience,
                         .is_stopping = uplink->is_stopping};
  char token[TD_MAX_TOKEN_SIZE + 1] = "";
  td_code code = connector->open(connector, &plan, &uplink->stream, token, error);
  uplink->openings++;
  uplink->round_trip = UINT64_MAX;
  if (code == TD_OK) code = authenticate(uplink, token, error);
  // A slow answer may only have met a busy host.
  if (code == TD_OK && uplink->round_trip >= TD_FAR_MICROSECONDS)
    code = authenticate(uplink, token, error);
  explicit_bzero(token, sizeof token);
  return code;
}
