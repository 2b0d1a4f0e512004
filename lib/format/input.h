// An input is bytes that are read by offset, from a file or from a stream that only goes forward.
#ifndef TD_FORMAT_INPUT_H
#define TD_FORMAT_INPUT_H

#include "base/error.h"
#include "base/file.h"
#include "format/foreign.h"
#include "tensord/format.h"

#define TD_UNKNOWN_SIZE UINT64_MAX

enum { TD_PREFIX_SIZE = TD_SIGNATURE_SIZE, TD_PIECE_SIZE = 1 << 20 };

// Reads less than `size` only at the stream's end.
typedef td_code td_stream_read(void *stream, void *data, size_t size, size_t *out_size,
                               td_error *error);

typedef struct td_input {
  td_stream_read *read; // If set, the bytes come from this function and not from `fd`.
  void *stream;
  int fd;
  bool owns_fd;
  bool is_seekable;
  uint64_t base;     // Where in `fd` the input starts.
  uint64_t size;     // TD_UNKNOWN_SIZE for a pipe.
  uint64_t position; // How much of a stream has been read.
  // The first bytes, which tell the format, and which can be read again even from a stream.
  uint8_t prefix[TD_PREFIX_SIZE];
  size_t prefix_size;
  uint8_t *mapping; // Of `fd` from its start to the input's end, or NULL.
} td_input;

// A run of bytes in an input.
typedef struct td_extent {
  td_input *input;
  uint64_t offset;
} td_extent;

// Borrows `fd`.
TD_MUST_USE td_code td_input_init(td_input *input, int fd, td_error *error);
TD_MUST_USE td_code td_input_init_stream(td_input *input, td_stream_read *read, void *stream,
                                         uint64_t size, td_error *error);
void td_input_fini(td_input *input);

// td_input_require and td_input_read fail with TD_INVALID_ARGUMENT if the input is too short.
// td_input_require cannot detect that for a pipe.
TD_MUST_USE td_code td_input_require(const td_input *input, uint64_t size, td_error *error);
TD_MUST_USE td_code td_input_read(td_input *input, uint64_t offset, void *data, size_t size,
                                  td_error *error);

// Reads and discards a stream's bytes up to `offset`, or up to its end.
TD_MUST_USE td_code td_input_skip_to(td_input *input, uint64_t offset, td_error *error);

// Copies the rest of a stream into a scratch file, so that it can be read in any order.
TD_MUST_USE td_code td_input_make_seekable(td_input *input, td_error *error);

// Maps a seekable input that is not empty, and gives its first byte. The mapping lasts until
// td_input_fini, and the input must not grow meanwhile.
TD_MUST_USE td_code td_input_map(td_input *input, const uint8_t **out_data, td_error *error);

// Adds `size` bytes to a scratch input, which starts zeroed. Write the new extent through the `fd`
// of its input.
TD_MUST_USE td_code td_scratch_extend(td_input *scratch, uint64_t size, td_extent *out_extent,
                                      td_error *error);

#endif
