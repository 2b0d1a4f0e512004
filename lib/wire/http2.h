// An HTTP/2 connection that carries gRPC, built on nghttp2. It has no socket: bytes go in, and
// events and bytes come out. This header has the server's side, and what the client's side in
// http2_client.h shares with it.
#ifndef TD_WIRE_HTTP2_H
#define TD_WIRE_HTTP2_H

#include "wire/http.h"
#include "wire/outbox.h"

enum {
  TD_MAX_STREAMS = 16384,
  TD_MAX_HEADER_LIST_SIZE = 16 << 10,
  TD_STREAM_WINDOW = 4 << 20, // What a peer may send on one stream beyond what has been consumed.
};

// The request headers that tensord uses. An absent header is empty. The spans are valid only while
// `open` runs.
typedef struct td_http2_head {
  td_http_request request;
  td_span content_type;
  td_span encoding;
  td_span timeout;
  td_span client_name;
  bool is_too_large;
} td_http2_head;

// The headers that tensord uses from a response's header block or trailer block. An absent header
// is empty. The spans are valid only while `response_head` runs.
typedef struct td_http2_response_head {
  td_span status;
  td_span content_type;
  td_span grpc_status;
  td_span grpc_message;
} td_http2_response_head;

// The stream's owner sets `id` and the outbox's allocator, leaves the other members zero, and keeps
// the stream until `close`.
typedef struct td_stream {
  int32_t id;
  td_outbox outbox; // The body to send.
  bool is_paused;   // The connection must not touch the outbox for now.
  bool has_responded;
  bool is_finished;    // Nothing more will be added to the outbox.
  td_code code;        // The status for the trailers.
  const char *message; // The trailers' message, or NULL to send no trailers.
  bool has_ended;      // The peer has no more to send.
  uint32_t cause;      // HTTP/2's error code, for `close`.
} td_stream;

// An event may call any function below that takes a stream, and td_http2_go_away.
typedef struct td_http2_events {
  // Returns NULL to refuse the stream.
  td_stream *(*open)(void *context, int32_t id, const td_http2_head *head);
  void (*data)(td_stream *stream, td_span data);
  void (*end)(td_stream *stream);  // The peer has no more to send.
  void (*sent)(td_stream *stream); // Some of the stream's outbox has been sent.
  void (*close)(td_stream *stream);
  // A client gets this event in place of `open`.
  void (*response_head)(td_stream *stream, const td_http2_response_head *response_head);
} td_http2_events;

typedef struct td_http2 td_http2;

// The connection writes into `output`. Each allocation uses the value that `*allocator` has at the
// time.
TD_MUST_USE td_code td_http2_create(td_allocator *const *allocator, const td_http2_events *events,
                                    void *context, td_outbox *output, td_http2 **out_http2,
                                    td_error *error);

// The streams that are still open get no `close`. Accepts NULL.
void td_http2_destroy(td_http2 *http2);

void td_http2_read(td_http2 *http2, td_span input);

// If the next bytes of input are known to be one stream's data, returns that stream and gives their
// number.
td_stream *td_http2_next_data(const td_http2 *http2, size_t *out_size);

// Adds what there is to send to the output, and returns whether the output has room for more.
bool td_http2_write(td_http2 *http2);

// The output may borrow a stream's data. This function replaces the borrowed data with a copy, for
// a stream whose outbox is about to be freed without a `close` or td_http2_cancel. It does nothing
// if the output has borrowed nothing from the stream.
void td_http2_end_loan(td_http2 *http2, const td_stream *stream);

// Returns false while too many frames wait to be written.
bool td_http2_wants_input(const td_http2 *http2);

// Whether the peer is in the middle of its preface, or of a block of headers.
bool td_http2_is_mid_head(const td_http2 *http2);

// Returns whether the connection has ended, in order or by an error. All that is then left is to
// write the output and close the socket.
bool td_http2_is_over(const td_http2 *http2);

// Refuses new streams. The connection is over once the open streams have closed.
void td_http2_go_away(td_http2 *http2);

// Lets the peer send `size` more bytes on the stream.
void td_http2_consume(td_http2 *http2, td_stream *stream, size_t size);

// Call this function after adding gRPC messages to the stream's outbox, or after ending a pause.
void td_http2_flush(td_http2 *http2, td_stream *stream);

// Ends a gRPC call once its outbox has been sent. `message` must stay valid until `close`.
void td_http2_finish(td_http2 *http2, td_stream *stream, td_code code, const char *message);

// Answers a request that is not gRPC.
void td_http2_respond(td_http2 *http2, td_stream *stream, const td_http_response *response);

// Ends the stream at once. Its outbox is not touched again.
void td_http2_cancel(td_http2 *http2, td_stream *stream);

#endif
