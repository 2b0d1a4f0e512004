// A buffered socket with a deadline. Any failure closes it.
#ifndef TD_CLIENT_CHANNEL_H
#define TD_CLIENT_CHANNEL_H

#include <stdbool.h>

#include "base/bytes.h"

enum { TD_CHANNEL_OUTPUT_SIZE = 32 << 10 };

typedef struct td_channel {
  int socket; // -1 once closed.
  uint64_t deadline;
  bool has_slices; // Whether a blocking read times out.
  td_bytes input;
  size_t input_taken;
  uint64_t transmissions; // Counts the times that output went to the socket.
  size_t output_size;
  uint8_t output[TD_CHANNEL_OUTPUT_SIZE];
} td_channel;

// Takes over a blocking socket.
void td_channel_init(td_channel *channel, int socket);
void td_channel_fini(td_channel *channel);

// Input that has arrived can still be read.
void td_channel_close(td_channel *channel);

// Small writes are gathered; a large one goes out at once, with no copy. While either waits it
// takes in what the peer sends, so the two sides cannot wait for each other.
TD_MUST_USE td_code td_channel_write(td_channel *channel, const void *data, size_t size,
                                     td_error *error);
TD_MUST_USE td_code td_channel_flush(td_channel *channel, td_error *error);

// Whether the peer has sent anything that has not been read.
bool td_channel_has_input(const td_channel *channel);

// Both flush before they wait. The first points into the buffer, until the next call; the second
// reads a large size straight into `data`.
TD_MUST_USE td_code td_channel_take(td_channel *channel, size_t size, const uint8_t **out_data,
                                    td_error *error);
TD_MUST_USE td_code td_channel_read(td_channel *channel, void *data, size_t size, td_error *error);

#endif
