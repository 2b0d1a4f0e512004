#include "tensor/content.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "tensor/view.h"

static td_code check_bools(const uint8_t *bytes, size_t size, td_error *error) {
  uint8_t seen = 0;
  for (size_t i = 0; i < size; i++)
    seen |= bytes[i];
  if (seen <= 1) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "a bool tensor holds a byte other than 0 or 1");
}

td_code td_content_check_begin(td_content_check *check, const td_view *view, td_error *error) {
  check->dtype = view->dtype;
  return view->dtype == TD_STRING ? td_lengths_init(&check->lengths, view, error)
                                  : td_view_check(view, error);
}

td_code td_content_check_feed(td_content_check *check, const void *data, size_t size,
                              td_error *error) {
  if (check->dtype == TD_BOOL) return check_bools(data, size, error);
  if (check->dtype != TD_STRING) return TD_OK;
  return td_lengths_take(&check->lengths, check->lengths.count, &(td_span){data, size}, error);
}

td_code td_content_check_end(const td_content_check *check, td_error *error) {
  return check->dtype == TD_STRING ? td_lengths_end(&check->lengths, error) : TD_OK;
}

TD_NOINLINE td_code td_content_check_all(const td_view *view, td_error *error) {
  td_content_check check;
  TD_TRY(td_content_check_begin(&check, view, error));
  TD_TRY(td_content_check_feed(&check, view->data, view->size, error));
  return td_content_check_end(&check, error);
}

void td_bools_normalize(void *data, size_t size) {
  uint8_t *bytes = data;
  for (size_t i = 0; i < size; i++)
    bytes[i] = bytes[i] != 0;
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
