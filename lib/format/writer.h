// What each format is given to write a file.
#ifndef TD_FORMAT_WRITER_H
#define TD_FORMAT_WRITER_H

#include "format/buffered.h"

typedef struct td_writer {
  td_printer *out;
  const td_contents *contents;
  td_pull *pull; // NULL in a dry run, which has no data.
  void *context;
  uint8_t *piece; // Of TD_PIECE_SIZE.
} td_writer;

// Pulls the next `size` bytes and writes them.
TD_MUST_USE td_code td_writer_copy(const td_writer *writer, td_printer *to, uint64_t size,
                                   td_error *error);

// For the formats that hold exactly one tensor.
TD_MUST_USE td_code td_writer_check_single(const td_writer *writer, const char *extension,
                                           td_error *error);

#endif
