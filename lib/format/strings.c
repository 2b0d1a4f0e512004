#include "format/strings.h"

#include "base/numbers.h"

static td_code read_byte(void *source, uint8_t *out_byte, td_error *error) {
  return td_buffered_read(source, out_byte, 1, error);
}

td_code td_spooled_next(td_spooled_strings *strings, uint64_t *out_length, td_error *error) {
  return td_lengths_next(&strings->lengths, read_byte, &strings->table, out_length, error);
}

td_code td_spooled_copy(td_spooled_strings *strings, uint64_t length, uint8_t *out_last,
                        td_error *error) {
  const td_file_writer *writer = strings->writer;
  for (uint64_t size; length > 0; length -= size) {
    size = td_min(length, TD_PIECE_SIZE);
    TD_TRY(td_buffered_read(&strings->texts, writer->piece, size, error));
    TD_TRY(td_buffered_write(writer->out, writer->piece, size, error));
    *out_last = writer->piece[size - 1];
  }
  return TD_OK;
}

static td_code rewind_table(td_spooled_strings *strings, const td_view *view, td_error *error) {
  strings->table = (td_buffered_reader){.next.input = &strings->scratch, .left = view->size};
  return td_lengths_init(&strings->lengths, view, error);
}

// A first pass over the lengths finds the longest, and where the texts start.
static td_code spool(td_spooled_strings *strings, const td_view *view, td_error *error) {
  TD_TRY(td_scratch_extend(&strings->scratch, view->size, &strings->texts.next, error));
  td_buffered_writer saved = {.fd = strings->scratch.fd};
  TD_TRY(td_file_writer_copy(strings->writer, &saved, view->size, error));
  TD_TRY(td_buffered_writer_flush(&saved, error));
  TD_TRY(rewind_table(strings, view, error));
  for (uint64_t i = 0, length; i < strings->lengths.count; i++) {
    TD_TRY(td_spooled_next(strings, &length, error));
    strings->longest = td_max(strings->longest, length);
  }
  strings->texts.next.offset = strings->lengths.table_size;
  strings->texts.left = strings->lengths.text_size;
  return rewind_table(strings, view, error);
}

td_code td_write_strings(const td_file_writer *writer, const td_view *view,
                         td_strings_writer *write, td_error *error) {
  td_spooled_strings strings = {.writer = writer};
  td_code code = spool(&strings, view, error);
  if (code == TD_OK) code = write(&strings, view, error);
  td_input_fini(&strings.scratch);
  return code;
}
