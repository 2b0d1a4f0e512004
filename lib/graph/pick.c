#include "graph/pick.h"

#include <stdlib.h>

#include "base/text.h"
#include "graph/def_fields.h"

bool td_pick_field(td_picker *picker, td_span *message, td_field *out_field) {
  if (picker->code != TD_OK || message->size == 0) return false;
  if (td_field_next(message, 0, out_field, picker->error) == TD_OK) return true;
  picker->code = TD_INVALID_ARGUMENT;
  return false;
}

bool td_pick_next(td_picker *picker, td_span *message, uint32_t number, td_span *out_bytes) {
  for (td_field field; td_pick_field(picker, message, &field);) {
    if (!td_field_is(&field, number, TD_WIRE_BYTES)) continue;
    *out_bytes = field.bytes;
    return true;
  }
  return false;
}

td_span td_pick_bytes(td_picker *picker, td_span message, uint32_t number) {
  td_span last = {0};
  while (td_pick_next(picker, &message, number, &last)) {
  }
  return last;
}

const char *td_pick_text(td_picker *picker, td_span message, uint32_t number) {
  return td_pick_copy(picker, td_pick_bytes(picker, message, number));
}

uint64_t td_pick_varint(td_picker *picker, td_span message, uint32_t number) {
  uint64_t last = 0;
  for (td_field field; td_pick_field(picker, &message, &field);)
    if (td_field_is(&field, number, TD_WIRE_VARINT)) last = field.value;
  return last;
}

const char *td_pick_copy(td_picker *picker, td_span text) {
  if (picker->code != TD_OK || text.size == 0) return "";
  if (memchr(text.data, 0, text.size) || !td_is_utf8((const char *)text.data, text.size)) {
    td_pick_fail(picker, "the name %s has a NUL or is not UTF-8", td_quote_span(text).text);
    return "";
  }
  const char *copy = td_arena_copy(picker->arena, text.data, text.size, picker->error);
  if (!copy) picker->code = TD_RESOURCE_EXHAUSTED;
  return copy ? copy : "";
}

void *td_pick_allocate(td_picker *picker, size_t *count, size_t item_size) {
  if (picker->code == TD_OK && *count > 0) {
    void *items = td_arena_allocate(picker->arena, *count, item_size, picker->error);
    if (items) return memset(items, 0, *count * item_size);
    picker->code = TD_RESOURCE_EXHAUSTED;
  }
  *count = 0;
  return NULL;
}

void *td_pick_array(td_picker *picker, td_span message, uint32_t number, size_t item_size,
                    size_t *out_count) {
  static max_align_t nothing;
  *out_count = 0;
  for (td_span item; td_pick_next(picker, &message, number, &item);)
    ++*out_count;
  void *items = td_pick_allocate(picker, out_count, item_size);
  return items ? items : &nothing;
}

static int compare_entries(const void *a, const void *b) {
  const td_map_entry *left = a;
  const td_map_entry *right = b;
  int order = strcmp(left->key, right->key);
  return order ? order : (left->position > right->position) - (left->position < right->position);
}

const td_map_entry *td_pick_map(td_picker *picker, td_span message, uint32_t number,
                                size_t *out_count) {
  size_t count;
  td_map_entry *entries = td_pick_array(picker, message, number, sizeof *entries, &count);
  for (size_t i = 0; i < count; i++) {
    td_span entry = {0};
    td_pick_next(picker, &message, number, &entry);
    entries[i].key = td_pick_text(picker, entry, TD_MAP_KEY);
    entries[i].value = td_pick_bytes(picker, entry, TD_MAP_VALUE);
    entries[i].position = i;
  }
  if (count > 1) qsort(entries, count, sizeof *entries, compare_entries);
  *out_count = 0;
  for (size_t i = 0; i < count; i++)
    if (i + 1 == count || strcmp(entries[i].key, entries[i + 1].key) != 0)
      entries[(*out_count)++] = entries[i];
  return entries;
}
