// A string tensor on its way into a file that has each string's length beside its bytes, or needs
// the longest ahead of them. The tensor has all its lengths first, so it waits in a scratch file.
#ifndef TD_FORMAT_STRINGS_H
#define TD_FORMAT_STRINGS_H

#include "format/writer.h"
#include "tensor/lengths.h"

typedef struct td_spooled_strings {
  const td_file_writer *writer;
  td_input scratch;
  uint64_t longest;
  td_lengths lengths;
  td_buffered_reader table;
  td_buffered_reader texts;
} td_spooled_strings;

// Writes the strings: for each in turn it calls td_spooled_next, and then td_spooled_copy.
typedef td_code td_strings_writer(td_spooled_strings *strings, const td_view *view,
                                  td_error *error);

// Pulls all of the view's data, and then calls `write`.
TD_MUST_USE td_code td_write_strings(const td_file_writer *writer, const td_view *view,
                                     td_strings_writer *write, td_error *error);

TD_MUST_USE td_code td_spooled_next(td_spooled_strings *strings, uint64_t *out_length,
                                    td_error *error);

// Copies a string's bytes to the file. Leaves `out_last` alone if there are none.
TD_MUST_USE td_code td_spooled_copy(td_spooled_strings *strings, uint64_t length, uint8_t *out_last,
                                    td_error *error);

#endif
