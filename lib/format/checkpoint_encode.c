// Encoding a checkpoint's index.
#include <stdlib.h>

#include "base/numbers.h"
#include "codec/emit.h"
#include "format/checkpoint_fields.h"
#include "format/checkpoint_index.h"

static td_code encode(void (*emit)(td_encoding *out, const void *subject), const void *subject,
                      td_arena *arena, td_span *out_bytes, td_error *error) {
  td_encoding measured = {0};
  emit(&measured, subject);
  td_encoding written = {.data = td_arena_allocate(arena, measured.size, 1, error)};
  if (!written.data) return TD_RESOURCE_EXHAUSTED;
  emit(&written, subject);
  *out_bytes = (td_span){written.data, written.size};
  return TD_OK;
}

// A slice's key is in TensorFlow's ordered code, whose bytes sort as its values do.

static void emit_ordered_count(td_encoding *out, uint8_t count) {
  td_emit_raw(out, (uint8_t[]){count != 0, count}, count ? 2 : 1); // Its size comes first.
}

static void emit_ordered_text(td_encoding *out, td_span text) {
  for (size_t i = 0; i < text.size; i++) {
    uint8_t byte = text.data[i];
    td_emit_raw(out, (uint8_t[]){byte, (uint8_t)~byte}, byte == 0 || byte == UINT8_MAX ? 2 : 1);
  }
  td_emit_raw(out, "\0\1", 2);
}

// It is big-endian in N bytes, of which the first N bits are flipped. The next is the sign.
static void emit_ordered_integer(td_encoding *out, int64_t value) {
  size_t size = td_varint_size((uint64_t)(value < 0 ? ~value : value) << 1);
  uint8_t bytes[TD_MAX_VARINT_SIZE];
  memset(bytes, value < 0 ? UINT8_MAX : 0, sizeof bytes);
  td_store_big_endian(bytes + sizeof bytes - sizeof value, sizeof value, (uint64_t)value);
  uint8_t *first = bytes + sizeof bytes - size;
  for (size_t bit = 0; bit < size; bit++)
    first[bit / 8] ^= (uint8_t)(0x80 >> bit % 8);
  td_emit_raw(out, first, size);
}

static void emit_slice_key(td_encoding *out, const void *saved) {
  const td_region *region = &((const td_saved *)saved)->region;
  emit_ordered_count(out, 0);
  emit_ordered_text(out, ((const td_saved *)saved)->name);
  emit_ordered_count(out, (uint8_t)region->rank);
  for (size_t i = 0; i < region->rank; i++) {
    emit_ordered_integer(out, region->ranges[i].start);
    emit_ordered_integer(out, region->ranges[i].length);
  }
}

td_code td_slice_key(td_span name, const td_region *region, td_arena *arena, td_span *out_key,
                     td_error *error) {
  return encode(emit_slice_key, &(td_saved){.name = name, .region = *region}, arena, out_key,
                error);
}

// Entries

static void emit_shape(td_encoding *out, const void *subject) {
  const td_region *region = subject;
  for (size_t i = 0; i < region->rank; i++) {
    size_t start = td_emit_begin(out, TD_SHAPE_DIM);
    td_emit_number(out, TD_DIM_SIZE, (uint64_t)region->dims[i]);
    td_emit_end(out, start);
  }
}

static void emit_slice(td_encoding *out, const void *subject) {
  const td_region *region = subject;
  size_t slice = td_emit_begin(out, ENTRY_SLICES);
  for (const td_range *range = region->ranges; range < region->ranges + region->rank; range++) {
    size_t start = td_emit_begin(out, SLICE_RANGES);
    td_emit_number(out, RANGE_START, (uint64_t)range->start);
    if (range->length != TD_WHOLE_AXIS) {
      td_emit_tag(out, RANGE_LENGTH, TD_WIRE_VARINT);
      td_emit_varint(out, (uint64_t)range->length);
    }
    td_emit_end(out, start);
  }
  td_emit_end(out, slice);
}

td_code td_entry_set_region(td_entry *entry, const td_region *region, td_arena *arena,
                            td_error *error) {
  entry->slice_count = region->ranges ? 1 : 0;
  if (region->ranges) TD_TRY(encode(emit_slice, region, arena, &entry->message, error));
  return encode(emit_shape, region, arena, &entry->shape, error);
}

// Entries that share a key.
struct group {
  const td_entry *first;
  const td_entry *end;
};

static void copy_slices(td_encoding *out, td_span message) {
  for (td_field field; message.size > 0 && !td_field_next(&message, 0, &field, NULL);) {
    if (td_field_is(&field, ENTRY_SLICES, TD_WIRE_BYTES))
      td_emit_bytes(out, ENTRY_SLICES, field.bytes);
  }
}

static void emit_group(td_encoding *out, const void *subject) {
  const struct group *group = subject;
  const td_entry *entry = group->first;
  td_emit_number(out, ENTRY_DTYPE, entry->dtype);
  td_emit_bytes(out, ENTRY_SHAPE, entry->shape);
  if (entry->slice_count > 0) {
    for (; entry < group->end; entry++)
      copy_slices(out, entry->message);
    return;
  }
  td_emit_number(out, ENTRY_FILE, entry->file);
  td_emit_number(out, ENTRY_OFFSET, entry->offset);
  td_emit_number(out, ENTRY_SIZE, entry->size);
  td_emit_tag(out, ENTRY_CRC, TD_WIRE_FIXED32);
  td_emit_raw(out, &entry->masked_crc, sizeof entry->masked_crc);
}

static td_code extend_group(struct group *group, const td_entry *last, td_error *error) {
  const td_entry *first = group->first;
  for (; group->end < last && td_span_equals(group->end->key, first->key); group->end++) {
    if (first->slice_count == 0 || group->end->slice_count == 0)
      return td_fail(error, TD_INVALID_ARGUMENT, "two tensors have the key %s",
                     td_quote_span(first->key).text);
    if (group->end->dtype != first->dtype || !td_span_equals(group->end->shape, first->shape))
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "the slices of %s differ in their dtype or in the shape of the whole",
                     td_quote_span(first->key).text);
  }
  return TD_OK;
}

static void emit_header(td_encoding *out, const void *file_count) {
  td_emit_number(out, HEADER_FILE_COUNT, *(const uint64_t *)file_count);
  size_t start = td_emit_begin(out, HEADER_VERSION);
  td_emit_number(out, VERSION_PRODUCER, FORMAT_VERSION);
  td_emit_end(out, start);
}

static int compare_entries(const void *a, const void *b) {
  return td_span_compare(((const td_entry *)a)->key, ((const td_entry *)b)->key);
}

td_code td_index_encode(td_entry *entries, size_t count, uint64_t file_count, td_arena *arena,
                        td_bytes *file, td_error *error) {
  td_row *rows = td_arena_allocate(arena, count + 1, sizeof *rows, error);
  if (!rows) return TD_RESOURCE_EXHAUSTED;
  rows->key = td_span_of("");
  TD_TRY(encode(emit_header, &file_count, arena, &rows->value, error));
  if (count > 0) qsort(entries, count, sizeof *entries, compare_entries);
  size_t row_count = 1;
  for (size_t i = 0; i < count; row_count++) {
    struct group group = {&entries[i], &entries[i + 1]};
    TD_TRY(extend_group(&group, entries + count, error));
    rows[row_count].key = group.first->key;
    TD_TRY(encode(emit_group, &group, arena, &rows[row_count].value, error));
    i = (size_t)(group.end - entries);
  }
  return td_table_encode(rows, row_count, file, error);
}
