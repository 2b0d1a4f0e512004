#include "graph/scan.h"

#include <stdlib.h>

#include "base/text.h"
#include "graph/def_fields.h"

bool td_scan_field(td_scanner *scanner, td_span *message, td_field *out_field) {
  if (scanner->code != TD_OK || message->size == 0) return false;
  if (td_field_next(message, 0, out_field, scanner->error) == TD_OK) return true;
  scanner->code = TD_INVALID_ARGUMENT;
  return false;
}

bool td_scan_next(td_scanner *scanner, td_span *message, uint32_t number, td_span *out_bytes) {
  for (td_field field; td_scan_field(scanner, message, &field);) {
    if (!td_field_is(&field, number, TD_WIRE_BYTES)) continue;
    *out_bytes = field.bytes;
    return true;
  }
  return false;
}

td_span td_scan_bytes(td_scanner *scanner, td_span message, uint32_t number) {
  td_span last = {0};
  while (td_scan_next(scanner, &message, number, &last)) {
  }
  return last;
}

const char *td_scan_text(td_scanner *scanner, td_span message, uint32_t number) {
  return td_scan_copy(scanner, td_scan_bytes(scanner, message, number));
}

uint64_t td_scan_varint(td_scanner *scanner, td_span message, uint32_t number) {
  uint64_t last = 0;
  for (td_field field; td_scan_field(scanner, &message, &field);)
    if (td_field_is(&field, number, TD_WIRE_VARINT)) last = field.value;
  return last;
}

const char *td_scan_copy(td_scanner *scanner, td_span text) {
  if (scanner->code != TD_OK || text.size == 0) return "";
  if (memchr(text.data, 0, text.size) || !td_is_utf8((const char *)text.data, text.size)) {
    td_scan_fail(scanner, "the name %s has a NUL or is not UTF-8", td_quote_span(text).text);
    return "";
  }
  const char *copy = td_arena_copy(scanner->arena, text.data, text.size, scanner->error);
  if (!copy) scanner->code = TD_RESOURCE_EXHAUSTED;
  return copy ? copy : "";
}

void *td_scan_allocate(td_scanner *scanner, size_t *count, size_t item_size) {
  if (scanner->code == TD_OK && *count > 0) {
    void *items = td_arena_allocate(scanner->arena, *count, item_size, scanner->error);
    if (items) return memset(items, 0, *count * item_size);
    scanner->code = TD_RESOURCE_EXHAUSTED;
  }
  *count = 0;
  return NULL;
}

void *td_scan_array(td_scanner *scanner, td_span message, uint32_t number, size_t item_size,
                    size_t *out_count) {
  *out_count = 0;
  for (td_span item; td_scan_next(scanner, &message, number, &item);)
    ++*out_count;
  return td_scan_allocate(scanner, out_count, item_size);
}

static int compare_entries(const void *a, const void *b) {
  const td_map_entry *left = a;
  const td_map_entry *right = b;
  int order = strcmp(left->key, right->key);
  return order ? order : (left->position > right->position) - (left->position < right->position);
}

const td_map_entry *td_scan_map(td_scanner *scanner, td_span message, uint32_t number,
                                size_t *out_count) {
  size_t count;
  td_map_entry *entries = td_scan_array(scanner, message, number, sizeof *entries, &count);
  for (size_t i = 0; i < count; i++) {
    td_span entry = {0};
    td_scan_next(scanner, &message, number, &entry);
    entries[i].key = td_scan_text(scanner, entry, TD_MAP_KEY);
    entries[i].value = td_scan_bytes(scanner, entry, TD_MAP_VALUE);
    entries[i].position = i;
  }
  if (count > 1) qsort(entries, count, sizeof *entries, compare_entries);
  *out_count = 0;
  for (size_t i = 0; i < count; i++)
    if (i + 1 == count || strcmp(entries[i].key, entries[i + 1].key) != 0)
      entries[(*out_count)++] = entries[i];
  return entries;
}
