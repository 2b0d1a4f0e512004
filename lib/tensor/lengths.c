#include "tensor/lengths.h"

#include "base/error.h"
#include "base/numbers.h"
#include "tensor/view.h"

static td_code bad_lengths(td_error *error) {
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a string tensor's content must start with a table of lengths, a varint for each "
                 "string, that adds up to the bytes after it; here it is missing or wrong");
}

td_code td_lengths_init(td_lengths *lengths, const td_view *view, td_error *error) {
  *lengths = (td_lengths){.size = view->size};
  TD_TRY(td_view_check(view, error));
  uint64_t least_size;
  return td_view_measure(view, &lengths->count, &least_size, error);
}

td_code td_lengths_take(td_lengths *lengths, uint64_t until, td_span *bytes, td_error *error) {
  td_lengths at = *lengths;
  size_t taken = 0;
  for (; taken < bytes->size && at.passed < until; taken++) {
    uint8_t byte = bytes->data[taken];
    at.text_size += (uint64_t)(byte & 0x7f) << at.shift;
    at.shift = byte < 0x80 ? 0 : at.shift + 7;
    at.passed += byte < 0x80;
    if (at.shift == 7 * TD_MAX_STRING_LENGTH_SIZE || at.text_size > at.size)
      return bad_lengths(error);
  }
  if (taken > 0) td_span_take(bytes, taken);
  at.table_size += taken;
  *lengths = at;
  uint64_t least_size = td_add(at.table_size + at.text_size, at.count - at.passed);
  bool can_add_up = at.passed < at.count ? least_size <= at.size : least_size == at.size;
  return can_add_up ? TD_OK : bad_lengths(error);
}

td_code td_lengths_end(const td_lengths *lengths, td_error *error) {
  return lengths->passed == lengths->count ? TD_OK : bad_lengths(error);
}

td_code td_lengths_next(td_lengths *lengths, td_byte_reader *read, void *source,
                        uint64_t *out_length, td_error *error) {
  uint64_t before = lengths->text_size;
  for (uint64_t until = lengths->passed + 1; lengths->passed < until;) {
    uint8_t byte;
    TD_TRY(read(source, &byte, error));
    TD_TRY(td_lengths_take(lengths, until, &(td_span){&byte, 1}, error));
  }
  *out_length = lengths->text_size - before;
  return TD_OK;
}
