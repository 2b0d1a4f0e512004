// Many small reads or writes, in few system calls.
#ifndef TD_FORMAT_BUFFERED_H
#define TD_FORMAT_BUFFERED_H

#include "format/input.h"

enum { TD_BUFFER_SIZE = 32 << 10 };

// Set `next` and `left`, and leave the rest zero. It never reads past them.
typedef struct td_scanner {
  td_extent next;
  uint64_t left;
  size_t taken;
  size_t size;
  uint8_t buffer[TD_BUFFER_SIZE];
} td_scanner;

TD_MUST_USE td_code td_scanner_read(td_scanner *scanner, void *data, size_t size, td_error *error);

// Set `fd`, and `offset` (perhaps to TD_CURRENT_POSITION), and leave the rest zero.
typedef struct td_printer {
  int fd;
  uint64_t offset;
  uint64_t total; // Of all that it has been given.
  bool wants_crc;
  uint32_t crc; // Of what it has been given while that was set.
  size_t size;
  uint8_t buffer[TD_BUFFER_SIZE];
} td_printer;

TD_MUST_USE td_code td_printer_write(td_printer *printer, const void *data, size_t size,
                                     td_error *error);
TD_MUST_USE td_code td_printer_flush(td_printer *printer, td_error *error);

#endif
