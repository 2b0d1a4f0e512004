#include "base/numbers.h"
#include "wire/http2_internal.h"

enum {
  CONNECTION_WINDOW = 1 << 30, // The streams' windows, not this one, provide the back-pressure.
  MAX_DATA_FRAME_SIZE = 4 << 20,
  // Limits a header block, and any other frame except DATA.
  MAX_BLOCK_SIZE = 8 * TD_MAX_HEADER_LIST_SIZE,
  HEADER_OVERHEAD = 32, // RFC 9113 adds this to the size of each header.
  TABLE_SIZE = 4096,    // HPACK's table size, and so the most that one byte can decode to.
  MAX_QUEUED_FRAMES = 1024,
  RESETS_A_SECOND = 10000, // nghttp2's own limit of 33 would hang up on honest clients.
  // The most useless frames that may come between the ends of two streams. An honest peer sends
  // such frames until it learns of a reset: up to a stream's window of small messages, or the
  // connection's window of large ones.
  MAX_USELESS_FRAMES = 1 << 18,
};

// nghttp2 has this function from version 1.67 on, and the library at run time may be newer than the
// header.
// NOLINTNEXTLINE(readability-redundant-declaration)
__attribute__((weak)) void nghttp2_option_set_glitch_rate_limit(nghttp2_option *option,
                                                                uint64_t burst, uint64_t rate);

enum {
  METHOD,
  PATH,
  AUTHORIZATION,
  CONTENT_TYPE,
  ENCODING,
  TIMEOUT,
  CLIENT_NAME,
  STATUS,
  CODE,
  MESSAGE
};

static const char *const kept_names[TD_HTTP2_KEPT_HEADERS] = {[METHOD] = ":method",
                                                              [PATH] = ":path",
                                                              [AUTHORIZATION] = "authorization",
                                                              [CONTENT_TYPE] = "content-type",
                                                              [ENCODING] = "grpc-encoding",
                                                              [TIMEOUT] = "grpc-timeout",
                                                              [CLIENT_NAME] = "tensord-client-name",
                                                              [STATUS] = ":status",
                                                              [CODE] = "grpc-status",
                                                              [MESSAGE] = "grpc-message"};

// nghttp2's callbacks.

static td_span span_of(nghttp2_rcbuf *buffer) {
  nghttp2_vec bytes = buffer ? nghttp2_rcbuf_get_buf(buffer) : (nghttp2_vec){(uint8_t *)"", 0};
  return (td_span){bytes.base, bytes.len};
}

static void forget_headers(td_http2 *self) {
  for (size_t i = 0; i < TD_HTTP2_KEPT_HEADERS; i++) {
    nghttp2_rcbuf_decref(self->kept[i]);
    self->kept[i] = NULL;
  }
  self->list_size = 0;
}

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *frame, void *http2) {
  (void)session;
  td_http2 *self = http2;
  if (frame->type != NGHTTP2_CONTINUATION) {
    self->block_size = 0;
    self->is_mid_head = false;
  }
  if (frame->type == NGHTTP2_DATA) return 0;
  if (frame->type == NGHTTP2_HEADERS) forget_headers(self);
  self->block_size += TD_HTTP2_HEADER_SIZE + frame->length;
  return self->block_size <= MAX_BLOCK_SIZE ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *http2) {
  (void)session;
  td_http2 *self = http2;
  self->is_mid_head = true;
  self->head_id = frame->hd.stream_id;
  return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                     nghttp2_rcbuf *value, uint8_t flags, void *http2) {
  (void)session;
  (void)frame;
  (void)flags;
  td_http2 *self = http2;
  td_span text = span_of(name);
  self->list_size += text.size + span_of(value).size + HEADER_OVERHEAD;
  for (size_t i = 0; i < TD_HTTP2_KEPT_HEADERS; i++) {
    if (self->kept[i] || !td_span_is(text, kept_names[i])) continue;
    nghttp2_rcbuf_incref(value);
    self->kept[i] = value;
  }
  return self->list_size <= MAX_BLOCK_SIZE ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

// A few bytes can decode to long headers, so the connection fails if a peer keeps sending header
// blocks that are invalid.
static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int cause,
                            void *http2) {
  (void)session;
  (void)cause;
  td_http2 *self = http2;
  if (frame->hd.type != NGHTTP2_HEADERS) return 0;
  self->is_mid_head = false;
  self->waste += self->list_size + TABLE_SIZE;
  return self->waste <= MAX_BLOCK_SIZE ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void open_stream(td_http2 *self, int32_t id) {
  td_http2_head head = {
      .request = {.method = span_of(self->kept[METHOD]),
                  .path = td_http_path(span_of(self->kept[PATH])),
                  .token = td_http_bearer_token(span_of(self->kept[AUTHORIZATION]))},
      .content_type = span_of(self->kept[CONTENT_TYPE]),
      .encoding = span_of(self->kept[ENCODING]),
      .timeout = span_of(self->kept[TIMEOUT]),
      .client_name = span_of(self->kept[CLIENT_NAME]),
      .is_too_large = self->list_size > TD_MAX_HEADER_LIST_SIZE};
  self->waste = 0;
  td_stream *stream = id <= self->last_id ? self->events->open(self->context, id, &head) : NULL;
  if (stream)
    nghttp2_session_set_stream_user_data(self->session, id, stream);
  else
    td_http2_check(self, nghttp2_submit_rst_stream(self->session, 0, id, NGHTTP2_REFUSED_STREAM));
  forget_headers(self);
}

static void pass_response_head(td_http2 *self, int32_t id) {
  td_http2_response_head response_head = {.status = span_of(self->kept[STATUS]),
                                          .content_type = span_of(self->kept[CONTENT_TYPE]),
                                          .grpc_status = span_of(self->kept[CODE]),
                                          .grpc_message = span_of(self->kept[MESSAGE])};
  self->waste = 0;
  td_stream *stream = nghttp2_session_get_stream_user_data(self->session, id);
  if (stream) self->events->response_head(stream, &response_head);
  forget_headers(self);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *http2) {
  td_http2 *self = http2;
  self->is_mid_head = false;
  if (frame->hd.type == NGHTTP2_SETTINGS) {
    self->has_peer_settings = true;
    if (frame->hd.flags & NGHTTP2_FLAG_ACK) self->is_probing = false;
  }
  bool is_headers = frame->hd.type == NGHTTP2_HEADERS;
  if (is_headers && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
    open_stream(self, frame->hd.stream_id);
  else if (is_headers && self->events->response_head)
    pass_response_head(self, frame->hd.stream_id);
  if ((is_headers || frame->hd.type == NGHTTP2_DATA) && frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
    td_stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!stream) return 0;
    stream->has_ended = true;
    self->events->end(stream);
  }
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *http2) {
  (void)flags;
  td_http2 *self = http2;
  td_http2_check(self, nghttp2_session_consume_connection(session, size));
  td_stream *stream = nghttp2_session_get_stream_user_data(session, id);
  if (stream) self->events->data(stream, (td_span){data, size});
  return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t cause, void *http2) {
  td_http2 *self = http2;
  self->framer.useless_frames = 0;
  if (id == self->probe_id) self->probe_id = 0;
  if (id == self->head_id) self->is_mid_head = false;
  td_stream *stream = nghttp2_session_get_stream_user_data(session, id);
  if (!stream) return 0;
  stream->cause = cause;
  td_http2_end_loan(self, stream);
  self->events->close(stream);
  return 0;
}

static int create_session(td_http2 *self, const td_http2_role *role, nghttp2_mem *memory,
                          nghttp2_session_callbacks *callbacks, nghttp2_option *option) {
  nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
  nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
  nghttp2_session_callbacks_set_on_header_callback2(callbacks, on_header);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
  nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
  td_http2_set_write_callbacks(callbacks);
  nghttp2_option_set_no_auto_window_update(option, true);
  nghttp2_option_set_no_closed_streams(option, true);
  nghttp2_option_set_stream_reset_rate_limit(option, 2 * TD_MAX_STREAMS, RESETS_A_SECOND);
  // MAX_USELESS_FRAMES replaces nghttp2's glitch limit, which the data of four refused sends would
  // exceed.
  if (nghttp2_option_set_glitch_rate_limit)
    nghttp2_option_set_glitch_rate_limit(option, UINT64_MAX, 0);
  nghttp2_session *session;
  int status = role->create(&session, callbacks, self, option, memory);
  if (status == 0) self->session = session;
  return status;
}

static bool start(td_http2 *self, const td_http2_role *role, nghttp2_mem *memory) {
  nghttp2_session_callbacks *callbacks = NULL;
  nghttp2_option *option = NULL;
  bool ok =
      nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0 &&
      create_session(self, role, memory, callbacks, option) == 0 &&
      nghttp2_submit_settings(self->session, 0, role->settings, TD_COUNT_OF(role->settings)) == 0 &&
      nghttp2_session_set_local_window_size(self->session, 0, 0, CONNECTION_WINDOW) == 0;
  nghttp2_option_del(option);
  nghttp2_session_callbacks_del(callbacks);
  return ok;
}

td_code td_http2_create_as(const td_http2_role *role, td_allocator *const *allocator,
                           const td_http2_events *events, void *context, td_outbox *output,
                           td_http2 **out_http2, td_error *error) {
  nghttp2_mem memory = td_http2_memory(allocator);
  td_http2 *self = memory.malloc(sizeof *self, memory.mem_user_data);
  if (self)
    *self = (td_http2){.events = events,
                       .context = context,
                       .output = output,
                       .last_id = INT32_MAX,
                       .is_probing = true,
                       .is_mid_head = true};
  if (!self || !start(self, role, &memory)) {
    td_http2_destroy(self);
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for an HTTP/2 connection");
  }
  td_framer_init(&self->framer, self->session);
  *out_http2 = self;
  return TD_OK;
}

td_code td_http2_create(td_allocator *const *allocator, const td_http2_events *events,
                        void *context, td_outbox *output, td_http2 **out_http2, td_error *error) {
  static const td_http2_role server = {
      nghttp2_session_server_new3,
      {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, TD_MAX_STREAMS},
       {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, TD_STREAM_WINDOW},
       {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_DATA_FRAME_SIZE},
       {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, TD_MAX_HEADER_LIST_SIZE}}};
  return td_http2_create_as(&server, allocator, events, context, output, out_http2, error);
}

void td_http2_destroy(td_http2 *http2) {
  if (!http2) return;
  forget_headers(http2);
  nghttp2_session_del(http2->session);
  td_http2_deallocate(http2, NULL);
}

void td_http2_read(td_http2 *http2, td_span input) {
  for (td_span piece; !http2->is_broken && td_framer_next(&http2->framer, &input, &piece);)
    http2->is_broken |= nghttp2_session_mem_recv(http2->session, piece.data, piece.size) < 0;
  if (http2->framer.useless_frames > MAX_USELESS_FRAMES)
    td_http2_check(http2,
                   nghttp2_session_terminate_session(http2->session, NGHTTP2_ENHANCE_YOUR_CALM));
}

td_stream *td_http2_next_data(const td_http2 *http2, size_t *out_size) {
  int32_t id;
  *out_size = td_framer_data_left(&http2->framer, &id);
  return *out_size ? nghttp2_session_get_stream_user_data(http2->session, id) : NULL;
}

bool td_http2_wants_input(const td_http2 *http2) {
  return nghttp2_session_get_outbound_queue_size(http2->session) < MAX_QUEUED_FRAMES;
}

bool td_http2_is_mid_head(const td_http2 *http2) {
  return http2->is_mid_head;
}

bool td_http2_is_over(const td_http2 *http2) {
  return http2->is_broken || (!nghttp2_session_want_read(http2->session) &&
                              !nghttp2_session_want_write(http2->session));
}

void td_http2_go_away(td_http2 *http2) {
  if (http2->last_id != INT32_MAX) return;
  http2->last_id = nghttp2_session_get_last_proc_stream_id(http2->session);
  td_http2_check(
      http2, nghttp2_submit_goaway(http2->session, 0, http2->last_id, NGHTTP2_NO_ERROR, NULL, 0));
}

void td_http2_consume(td_http2 *http2, td_stream *stream, size_t size) {
  td_http2_check(http2, nghttp2_session_consume_stream(http2->session, stream->id, size));
}
