#include <inttypes.h>

#include "base/numbers.h"
#include "format/buffered.h"
#include "format/npy/npy.h"
#include "format/strings.h"

static td_code write_header(td_buffered_writer *out, const td_view *view, uint64_t string_size,
                            td_error *error) {
  char header[TD_NPY_MAX_WRITTEN_HEADER];
  size_t size;
  TD_TRY(td_npy_header_format(view, string_size, header, &size, error));
  return td_buffered_write(out, header, size, error);
}

static td_code write_zeros(td_buffered_writer *out, uint64_t count, td_error *error) {
  static const char zeros[1024];
  for (uint64_t size; count > 0; count -= size) {
    size = td_min(count, sizeof zeros);
    TD_TRY(td_buffered_write(out, zeros, size, error));
  }
  return TD_OK;
}

static td_code write_padded(td_spooled_strings *strings, const td_view *view, td_error *error) {
  td_buffered_writer *out = strings->writer->out;
  uint64_t width = td_max(strings->longest, 1); // numpy has no strings of width 0.
  TD_TRY(write_header(out, view, width, error));
  for (uint64_t i = 0, length; i < strings->lengths.count; i++) {
    uint8_t last = 1;
    TD_TRY(td_spooled_next(strings, &length, error));
    TD_TRY(td_spooled_copy(strings, length, &last, error));
    if (last == '\0')
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "string %" PRIu64 " ends with a NUL, which numpy would drop; use .safetensors",
                     i);
    TD_TRY(write_zeros(out, width - length, error));
  }
  return TD_OK;
}

td_code td_npy_write_array(const td_file_writer *writer, const td_view *view, td_error *error) {
  if (view->dtype == TD_STRING && writer->pull)
    return td_write_strings(writer, view, write_padded, error);
  TD_TRY(write_header(writer->out, view, 0, error));
  return td_file_writer_copy(writer, writer->out, view->size, error);
}

td_code td_npy_write(const td_file_writer *writer, td_error *error) {
  TD_TRY(td_file_writer_check_single(writer, ".npy", error));
  return td_npy_write_array(writer, writer->contents->tensors, error);
}
