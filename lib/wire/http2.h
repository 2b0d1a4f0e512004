// An HTTP/2 connection that carries gRPC, on nghttp2. It has no socket: bytes go in, and events and
// bytes come out. This has the server's side, and what http2_client.h shares with it.
#ifndef TD_WIRE_HTTP2_H
#define TD_WIRE_HTTP2_H

#include "wire/http.h"
#include "wire/outbox.h"

enum {
  TD_MAX_STREAMS = 16384,
  TD_MAX_HEADER_LIST_SIZE = 16 << 10,
  TD_STREAM_WINDOW = 4 << 20, // What a peer may send on one stream beyond what has been consumed.
};

// The headers that matter. One that is absent is empty. They last only while `open` runs.
typedef struct td_http2_head {
  td_http_request request;
  td_span content_type;
  td_span encoding;
  td_span timeout;
  bool is_too_large;
} td_http2_head;

// The same for a block of a response's headers, or its trailers.
typedef struct td_http2_answer {
  td_span status;
  td_span content_type;
  td_span grpc_status;
  td_span grpc_message;
} td_http2_answer;

// Its owner sets `id` and the outbox's allocator, leaves the rest zero, and keeps it until `close`.
typedef struct td_stream {
  int32_t id;
  td_outbox outbox; // The body that we send.
  bool is_paused;   // The outbox is not to be touched for now.
  bool has_responded;
  bool is_finished;    // Nothing more will be added to the outbox.
  td_code code;        // For the trailers,
  const char *message; // which there are none of if this is NULL.
  bool has_ended;      // The peer has no more to send.
  uint32_t cause;      // HTTP/2's error code, for `close`.
} td_stream;

// These may call any function below that takes a stream, and td_http2_go_away.
typedef struct td_http2_events {
  td_stream *(*open)(void *context, int32_t id, const td_http2_head *head); // NULL refuses it.
  void (*data)(td_stream *stream, td_span data);
  void (*end)(td_stream *stream);  // The peer has no more to send.
  void (*sent)(td_stream *stream); // Some of the outbox has gone.
  void (*close)(td_stream *stream);
  void (*answer)(td_stream *stream, const td_http2_answer *answer); // A client's, for `open`.
} td_http2_events;

typedef struct td_http2 td_http2;

// It writes into `output`. Each allocation is from whatever `*allocator` is at the time.
TD_MUST_USE td_code td_http2_create(td_allocator *const *allocator, const td_http2_events *events,
                                    void *context, td_outbox *output, td_http2 **out_http2,
                                    td_error *error);

// The streams that are left get no `close`. Accepts NULL.
void td_http2_destroy(td_http2 *http2);

void td_http2_read(td_http2 *http2, td_span input);

// If the next `out_size` bytes of input are known to be one stream's data, gives that stream.
td_stream *td_http2_next_data(const td_http2 *http2, size_t *out_size);

// Adds to the output what there is to send, and returns whether there is room for more.
bool td_http2_write(td_http2 *http2);

// The output may borrow a stream's data. This makes it a copy, for a stream whose outbox is about
// to go without a `close` or td_http2_cancel. It does nothing for any other.
void td_http2_end_loan(td_http2 *http2, const td_stream *stream);

// False while too many answers wait to be written.
bool td_http2_wants_input(const td_http2 *http2);

// Whether the peer is in the middle of its preface, or of a block of headers.
bool td_http2_is_mid_head(const td_http2 *http2);

// Whether all that is left is to write the output and close: it has ended in order, or broken.
bool td_http2_is_over(const td_http2 *http2);

// Takes no new streams, and is over once the others have closed.
void td_http2_go_away(td_http2 *http2);

// Lets the peer send this much more on the stream.
void td_http2_consume(td_http2 *http2, td_stream *stream, size_t size);

// Call it after adding gRPC messages to the outbox, or ending a pause.
void td_http2_flush(td_http2 *http2, td_stream *stream);

// Ends a gRPC call after what is in the outbox. `message` must last until `close`.
void td_http2_finish(td_http2 *http2, td_stream *stream, td_code code, const char *message);

// Answers a request that is not gRPC.
void td_http2_respond(td_http2 *http2, td_stream *stream, const td_http_response *response);

// Ends the stream at once. Its outbox is not touched again.
void td_http2_cancel(td_http2 *http2, td_stream *stream);

#endif
