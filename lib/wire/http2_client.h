// The client's side of a td_http2. It reads, writes and ends as a server's does.
#ifndef TD_WIRE_HTTP2_CLIENT_H
#define TD_WIRE_HTTP2_CLIENT_H

#include "wire/http2.h"

// As td_http2_create. It offers large windows, so its owner must take all data as it comes.
TD_MUST_USE td_code td_http2_create_client(td_allocator *const *allocator,
                                           const td_http2_events *events, td_outbox *output,
                                           td_http2 **out_http2, td_error *error);

// Whether the server has said how many streams it takes.
bool td_http2_is_greeted(const td_http2 *http2);
size_t td_http2_stream_limit(const td_http2 *http2);

// False once the server is going away, or the streams' ids have run out.
bool td_http2_takes_calls(const td_http2 *http2);

// Starts a gRPC call whose whole request is in the stream's outbox, and sets its id.
TD_MUST_USE td_code td_http2_call(td_http2 *http2, td_stream *stream, const char *authority,
                                  const char *path, td_error *error);

// Resets the stream unless it is complete. No more events come for it, so it may be freed at once.
void td_http2_leave(td_http2 *http2, td_stream *stream);

// For `close`: whether the server has promised that it did nothing with the request, and the
// failure as gRPC has it.
bool td_http2_was_refused(const td_stream *stream);
td_code td_http2_fail_reset(const td_stream *stream, td_error *error);

// Has a live server send something.
void td_http2_probe(td_http2 *http2);

#endif
