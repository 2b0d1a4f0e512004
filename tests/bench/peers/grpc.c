#include "tests/bench/peers/grpc.h"

#include <nghttp2/nghttp2.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "client/lib/channel.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"

enum { FRAME_HEADER_SIZE = 9, LARGEST_FRAME = 1 << 20, READ_SIZE = 128 << 10 };

struct channel {
  nghttp2_session *session;
  size_t open_calls;
  td_channel socket;
};

static void check_http2(ssize_t result) {
  if (result < 0) errx(EXIT_FAILURE, "%s", nghttp2_strerror((int)result));
}

static ssize_t on_send(nghttp2_session *session, const uint8_t *data, size_t size, int flags,
                       void *self) {
  (void)session, (void)flags;
  CHECK(td_channel_write(&((struct channel *)self)->socket, data, size, &error));
  return (ssize_t)size;
}

static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t stream,
                                 int32_t window, int32_t stream_window, uint32_t largest,
                                 void *self) {
  (void)session, (void)type, (void)stream, (void)window, (void)stream_window, (void)self;
  return (ssize_t)td_min(largest, LARGEST_FRAME);
}

static ssize_t measure_frame(nghttp2_session *session, int32_t stream, uint8_t *buffer, size_t room,
                             uint32_t *flags, nghttp2_data_source *source, void *self) {
  (void)session, (void)stream, (void)buffer, (void)self;
  const struct call *call = source->ptr;
  *flags |= NGHTTP2_DATA_FLAG_NO_COPY | (call->unsent <= room ? NGHTTP2_DATA_FLAG_EOF : 0);
  return (ssize_t)td_min(call->unsent, room);
}

static int send_frame(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                      size_t size, nghttp2_data_source *source, void *self) {
  (void)frame;
  struct call *call = source->ptr;
  on_send(session, header, FRAME_HEADER_SIZE, 0, self);
  for (call->unsent -= size; size > 0; call->parts += call->parts->size == 0) {
    td_span piece = td_span_take(call->parts, td_min(size, call->parts->size));
    size -= (size_t)on_send(session, piece.data, piece.size, 0, self);
  }
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *self) {
  (void)flags, (void)self;
  struct call *call = nghttp2_session_get_stream_user_data(session, stream);
  for (; size > 0 && call->received < PREFIX_SIZE; size--)
    call->prefix[call->received++] = *data++;
  if (size == 0) return 0;
  size_t length = td_load_big_endian(call->prefix + 1, PREFIX_SIZE - 1);
  if (call->received + size > PREFIX_SIZE + length) errx(EXIT_FAILURE, "a second reply came");
  size_t tail_start = PREFIX_SIZE + length - td_min(length, call->tail_size);
  size_t from = td_max(call->received, tail_start);
  size_t end = call->received + size;
  if (from < end) memcpy(call->tail + from - tail_start, data + from - call->received, end - from);
  call->received = end;
  return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *self) {
  (void)session, (void)frame, (void)flags, (void)self;
  if (value_size > 0 && td_span_is((td_span){name, name_size}, "grpc-message"))
    errx(EXIT_FAILURE, "the server refused: %s", value);
  return 0;
}

// A call that fails has no reply.
static int on_close(nghttp2_session *session, int32_t stream, uint32_t code, void *self) {
  const struct call *call = nghttp2_session_get_stream_user_data(session, stream);
  if (code || call->received != PREFIX_SIZE + td_load_big_endian(call->prefix + 1, PREFIX_SIZE - 1))
    errx(EXIT_FAILURE, "%s failed", call->path);
  ((struct channel *)self)->open_calls--;
  return 0;
}

struct channel *channel_connect(const char *host, uint16_t port) {
  struct channel *self = map_memory(sizeof *self);
  td_channel_init(&self->socket);
  td_channel_open(&self->socket, dial(host, port), NULL);
  self->socket.deadline = TD_NO_DEADLINE;
  nghttp2_session_callbacks *callbacks;
  check_http2(nghttp2_session_callbacks_new(&callbacks));
  nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
  nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
  nghttp2_session_callbacks_set_send_data_callback(callbacks, send_frame);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
  check_http2(nghttp2_session_client_new(&self->session, callbacks, self));
  nghttp2_session_callbacks_del(callbacks);
  nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, INT32_MAX},
                                       {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME}};
  check_http2(nghttp2_submit_settings(self->session, 0, settings, TD_COUNT_OF(settings)));
  check_http2(nghttp2_session_set_local_window_size(self->session, 0, 0, INT32_MAX));
  return self;
}

static nghttp2_nv header(const char *name, const char *value) {
  return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static void submit(struct channel *self, struct call *call) {
  for (size_t i = 1; i < call->count; i++)
    call->unsent += call->parts[i].size;
  td_store_big_endian(call->prefix + 1, PREFIX_SIZE - 1, call->unsent);
  call->parts[0] = (td_span){call->prefix, PREFIX_SIZE};
  call->unsent += PREFIX_SIZE;
  nghttp2_nv headers[] = {header(":method", "POST"),
                          header(":scheme", "http"),
                          header(":path", call->path),
                          header(":authority", "worker"),
                          header("content-type", "application/grpc"),
                          header("te", "trailers")};
  nghttp2_data_provider body = {{.ptr = call}, measure_frame};
  check_http2(
      nghttp2_submit_request(self->session, NULL, headers, TD_COUNT_OF(headers), &body, call));
  self->open_calls++;
}

static const uint8_t *receive(struct channel *self, size_t size) {
  const uint8_t *data;
  CHECK(td_channel_take(&self->socket, size, &data, &error));
  check_http2(nghttp2_session_mem_recv(self->session, data, size));
  return data;
}

void channel_call(struct channel *self, struct call *calls, size_t count) {
  for (size_t i = 0; i < count; i++)
    submit(self, &calls[i]);
  while (self->open_calls > 0) {
    check_http2(nghttp2_session_send(self->session));
    size_t left = td_load_big_endian(receive(self, FRAME_HEADER_SIZE), 3);
    for (; left > 0; left -= td_min(left, READ_SIZE))
      receive(self, td_min(left, READ_SIZE));
  }
}
