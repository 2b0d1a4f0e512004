// What each format is given to write a file.
#ifndef TD_FORMAT_WRITER_H
#define TD_FORMAT_WRITER_H

#include "format/input.h"

typedef struct td_writer {
  int fd;
  const td_contents *contents;
  td_pull *pull;
  void *context;
  uint8_t *piece; // Of TD_PIECE_SIZE.
} td_writer;

// Pulls the next `size` bytes and writes them to `fd`, at `offset` or TD_CURRENT_POSITION.
TD_MUST_USE td_code td_writer_copy(const td_writer *writer, int fd, uint64_t offset, uint64_t size,
                                   td_error *error);

// For the formats that hold exactly one tensor.
TD_MUST_USE td_code td_writer_check_single(const td_writer *writer, const char *extension,
                                           td_error *error);

#endif
