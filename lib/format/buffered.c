#include "format/buffered.h"

#include <string.h>
#include <zlib.h>

#include "base/numbers.h"

static td_code refill(td_scanner *scanner, td_error *error) {
  if (scanner->left == 0) return td_fail(error, TD_INVALID_ARGUMENT, "the data is truncated");
  scanner->taken = 0;
  scanner->size = td_min(scanner->left, TD_BUFFER_SIZE);
  TD_TRY(td_input_read(scanner->next.input, scanner->next.offset, scanner->buffer, scanner->size,
                       error));
  scanner->next.offset += scanner->size;
  scanner->left -= scanner->size;
  return TD_OK;
}

td_code td_scanner_read(td_scanner *scanner, void *data, size_t size, td_error *error) {
  for (size_t done = 0, piece; done < size; done += piece) {
    if (scanner->taken == scanner->size) TD_TRY(refill(scanner, error));
    piece = td_min(size - done, scanner->size - scanner->taken);
    memcpy((char *)data + done, scanner->buffer + scanner->taken, piece);
    scanner->taken += piece;
  }
  return TD_OK;
}

static td_code write_out(td_printer *printer, const void *data, size_t size, td_error *error) {
  TD_TRY(td_write_fully(printer->fd, printer->offset, data, size, error));
  printer->offset = td_add(printer->offset, size); // TD_CURRENT_POSITION stays so.
  return TD_OK;
}

td_code td_printer_flush(td_printer *printer, td_error *error) {
  size_t size = printer->size;
  printer->size = 0;
  return write_out(printer, printer->buffer, size, error);
}

td_code td_printer_write(td_printer *printer, const void *data, size_t size, td_error *error) {
  printer->total += size;
  if (printer->wants_crc) printer->crc = (uint32_t)crc32_z(printer->crc, data, size);
  if (size > TD_BUFFER_SIZE - printer->size) TD_TRY(td_printer_flush(printer, error));
  if (size > TD_BUFFER_SIZE) return write_out(printer, data, size, error);
  memcpy(printer->buffer + printer->size, data, size);
  printer->size += size;
  return TD_OK;
}
