#include "tensor/content.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "tensor/view.h"

static td_code bad_lengths(td_error *error) {
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a string tensor's content must start with a table of lengths, a varint for each "
                 "string, that adds up to the bytes after it; here it is missing or wrong");
}

static td_code check_bools(const uint8_t *bytes, size_t size, td_error *error) {
  uint8_t seen = 0;
  for (size_t i = 0; i < size; i++)
    seen |= bytes[i];
  if (seen <= 1) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "a bool tensor holds a byte other than 0 or 1");
}

static td_code check_lengths(td_content_check *check, const uint8_t *bytes, size_t size,
                             td_error *error) {
  for (size_t i = 0; i < size && check->lengths_left > 0; i++) {
    check->accounted += 1 + ((uint64_t)(bytes[i] & 0x7f) << check->shift);
    check->shift = bytes[i] < 0x80 ? 0 : check->shift + 7;
    check->lengths_left -= bytes[i] < 0x80;
    if (check->shift == 7 * TD_MAX_STRING_LENGTH_SIZE || check->accounted > check->size)
      return bad_lengths(error);
  }
  return TD_OK;
}

td_code td_content_check_begin(td_content_check *check, const td_view *view, td_error *error) {
  *check = (td_content_check){.dtype = view->dtype, .size = view->size};
  TD_TRY(td_view_check(view, error));
  if (view->dtype != TD_STRING) return TD_OK;
  uint64_t least_size;
  return td_view_measure(view, &check->lengths_left, &least_size, error);
}

td_code td_content_check_feed(td_content_check *check, const void *data, size_t size,
                              td_error *error) {
  if (check->dtype == TD_BOOL) return check_bools(data, size, error);
  return check_lengths(check, data, size, error);
}

td_code td_content_check_end(const td_content_check *check, td_error *error) {
  if (check->dtype == TD_STRING && (check->lengths_left > 0 || check->accounted != check->size))
    return bad_lengths(error);
  return TD_OK;
}

td_code td_content_check_all(const td_view *view, td_error *error) {
  td_content_check check;
  TD_TRY(td_content_check_begin(&check, view, error));
  TD_TRY(td_content_check_feed(&check, view->data, view->size, error));
  return td_content_check_end(&check, error);
}

td_string_cursor td_string_cursor_at(const void *data, uint64_t count) {
  td_string_cursor cursor = {data, data};
  while (count > 0)
    count -= *cursor.text++ < 0x80;
  return cursor;
}

td_string td_string_cursor_next(td_string_cursor *cursor) {
  uint64_t size;
  cursor->length += td_varint_load(cursor->length, TD_MAX_STRING_LENGTH_SIZE, &size);
  td_string string = {cursor->text, size};
  cursor->text += size;
  return string;
}

size_t td_strings_pack(const td_string *strings, size_t count, void *data, size_t capacity) {
  uint64_t size = 0;
  for (size_t i = 0; i < count; i++)
    size = td_add(size, td_add(td_varint_size(strings[i].size), strings[i].size));
  if (size > capacity) return size;

  uint8_t *at = data;
  for (size_t i = 0; i < count; i++)
    at = td_varint_store(at, strings[i].size);
  for (size_t i = 0; i < count; at += strings[i++].size) {
    if (strings[i].size) memcpy(at, strings[i].data, strings[i].size);
  }
  return size;
}

td_code td_strings_unpack(const td_view *view, td_string *out_strings, td_error *error) {
  if (view->dtype != TD_STRING || (view->size && !view->data))
    return td_fail(error, TD_INVALID_ARGUMENT, "this view of %s holds no strings",
                   td_view_type_text(view).text);
  uint64_t count;
  uint64_t least_size;
  TD_TRY(td_view_measure(view, &count, &least_size, error));
  TD_TRY(td_content_check_all(view, error));
  td_string_cursor cursor = td_string_cursor_at(view->data, count);
  for (uint64_t i = 0; i < count; i++)
    out_strings[i] = td_string_cursor_next(&cursor);
  return TD_OK;
}
