// A buffered connection with a deadline, in cleartext or over TLS. Any failure closes it.
#ifndef TD_CLIENT_CHANNEL_H
#define TD_CLIENT_CHANNEL_H

#include <pthread.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "client/lib/socket.h"
#include "client/lib/tls.h"

enum { TD_CHANNEL_OUTPUT_SIZE = 32 << 10 };

typedef struct td_channel {
  int socket;                  // -1 while closed.
  pthread_mutex_t socket_lock; // Held to change `socket`, and by another thread to use it.
  td_tls_client *tls;          // NULL in cleartext.
  uint64_t deadline;
  td_cancel cancel;
  bool has_slices; // Whether a blocking read times out.
  bool is_wide;    // Whether td_tcp_grow_send_buffer is done with the socket.
  td_bytes input;
  size_t input_taken;
  uint64_t written; // The bytes that have gone to this socket and to those before it.
  size_t output_size;
  uint8_t output[TD_CHANNEL_OUTPUT_SIZE];
} td_channel;

// A channel starts closed.
void td_channel_init(td_channel *channel);
void td_channel_fini(td_channel *channel);

// Takes over a blocking socket and, unless it is NULL, the TLS on it.
void td_channel_open(td_channel *channel, int socket, td_tls_client *tls);

static inline bool td_channel_is_open(const td_channel *channel) {
  return channel->socket >= 0;
}

// Closes the socket. Input that has arrived can still be read.
void td_channel_close(td_channel *channel);

// As td_channel_close, but the connection ends even if a forked child has the socket too.
void td_channel_hang_up(td_channel *channel);

// Makes the wait that is under way, and every later one, fail. Another thread may call this at any
// time before td_channel_fini. A wait with no open socket notices within a slice.
void td_channel_interrupt(td_channel *channel);

// Closes the socket, and drops the input that has arrived.
void td_channel_abandon(td_channel *channel);

// Small writes are gathered; a large one goes out at once, with no copy. While either waits it
// takes in what the peer sends, so the two sides cannot wait for each other. A failure means that
// not all was written, and keeps what the peer sent before it.
TD_MUST_USE td_code td_channel_write(td_channel *channel, const void *data, size_t size,
                                     td_error *error);
TD_MUST_USE td_code td_channel_flush(td_channel *channel, td_error *error);

// Fails if the call's deadline has passed or it is cancelled, for a call that is busy with other
// work than waiting. This leaves the channel open.
TD_MUST_USE td_code td_channel_check_time(td_channel *channel, td_error *error);

// Tells, without waiting, whether the peer has sent anything that has not been read.
TD_MUST_USE td_code td_channel_look(td_channel *channel, bool *out_has_input, td_error *error);

// Points at the next `size` bytes of input, which last until the channel is next used. It flushes
// before it waits. After a failure, no input is left.
TD_MUST_USE td_code td_channel_take(td_channel *channel, size_t size, const uint8_t **out_data,
                                    td_error *error);

// As td_channel_take, but into `data`, and with no copy if the size is large. `out_done` counts the
// bytes that were delivered, also after a failure.
TD_MUST_USE td_code td_channel_read(td_channel *channel, void *data, size_t size, size_t *out_done,
                                    td_error *error);

#endif
