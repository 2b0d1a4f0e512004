#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "format/safetensors/safetensors.h"
#include "format/safetensors/stored.h"
#include "tensor/dtype.h"
#include "tensor/packing.h"
#include "tensor/view.h"

struct entry {
  td_view view;
  uint64_t begin;
  uint64_t size;   // In the file. It is less than the view's if the values are packed.
  size_t position; // The entry's index in the header.
  json_int_t noted_index;
};

static uint64_t header_size_of(const td_input *input) {
  uint64_t size;
  memcpy(&size, input->prefix, sizeof size);
  return size;
}

bool td_safetensors_sniff(const td_input *input) {
  static const char openings[] = {'{', ' ', '\t', '\r', '\n'};
  return input->prefix_size > sizeof(uint64_t) &&
         memchr(openings, input->prefix[sizeof(uint64_t)], sizeof openings) &&
         header_size_of(input) <= TD_SAFETENSORS_MAX_HEADER;
}

// The noted dtype and shape must take the same bytes of the file as those of the entry.
static td_code parse_noted_type(const json_t *note, td_view *view, int64_t *dims, td_error *error) {
  const char *dtype = json_string_value(json_object_get(note, "dtype"));
  if (!dtype) return TD_OK;
  uint64_t size = td_safetensors_size(view);
  view->dtype = td_dtype_named(dtype);
  if (view->dtype == TD_NO_DTYPE)
    return td_fail(error, TD_INVALID_ARGUMENT, "dtype %s is not supported", td_quote(dtype).text);
  TD_TRY(td_safetensors_parse_shape(json_object_get(note, "shape"), view, dims, error));
  TD_TRY(td_view_measure(view, &(uint64_t){0}, &view->size, error));
  if (view->dtype == TD_STRING) view->size = size;
  if (td_safetensors_size(view) == size) return td_view_check(view, error);
  return td_fail(error, TD_INVALID_ARGUMENT, "its %" PRIu64 " bytes cannot be %s", size,
                 td_view_type_text(view).text);
}

static td_code parse_entry(td_reader *reader, json_t *value, struct entry *entry, td_error *error) {
  const json_t *note = json_object_get(value, TD_SAFETENSORS_NOTE);
  const char *noted_name = json_string_value(json_object_get(note, "name"));
  int64_t dims[TD_MAX_RANK];
  td_view view = {.name = noted_name ? noted_name : entry->view.name};
  entry->noted_index = json_integer_value(json_object_get(note, "index"));
  TD_TRY(td_safetensors_parse_entry(value, &view, dims, &entry->begin, error));
  TD_TRY(parse_noted_type(note, &view, dims, error));
  TD_TRY(td_reader_keep(reader, &view, error));
  entry->view = view;
  entry->size = td_safetensors_size(&view);
  return TD_OK;
}

static td_code keep_metadata(td_reader *reader, td_metadata entry, td_error *error) {
  td_metadata *kept = &reader->metadata[reader->metadata_count++];
  kept->key = td_arena_copy(&reader->arena, entry.key, strlen(entry.key), error);
  kept->value = td_arena_copy(&reader->arena, entry.value, strlen(entry.value), error);
  return kept->key && kept->value ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code parse_metadata(td_reader *reader, json_t *object, td_error *error) {
  if (!object || json_is_null(object)) return TD_OK;
  if (!json_is_object(object))
    return td_fail(error, TD_INVALID_ARGUMENT, TD_SAFETENSORS_METADATA " is not an object");
  td_arena *arena = &reader->arena;
  reader->metadata = td_arena_allocate(arena, json_object_size(object), sizeof(td_metadata), error);
  if (!reader->metadata) return TD_RESOURCE_EXHAUSTED;
  const char *key;
  json_t *value;
  json_object_foreach(object, key, value) {
    if (!json_is_string(value))
      return td_fail(error, TD_INVALID_ARGUMENT, "metadata entry %s is not a string",
                     td_quote(key).text);
    TD_TRY(keep_metadata(reader, (td_metadata){key, json_string_value(value)}, error));
  }
  return TD_OK;
}

// An empty tensor has the same offset as the next tensor, and so must sort before it.
static int compare_offsets(const void *left, const void *right) {
  const struct entry *a = left;
  const struct entry *b = right;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  if (a->view.size != b->view.size) return a->view.size < b->view.size ? -1 : 1;
  return a->position < b->position ? -1 : 1;
}

static int compare_noted_indexes(const void *left, const void *right) {
  const struct entry *a = left;
  const struct entry *b = right;
  if (a->noted_index != b->noted_index) return a->noted_index < b->noted_index ? -1 : 1;
  return compare_offsets(left, right);
}

// The entries are in the order of their data.
static td_code check_coverage(const td_reader *reader, const struct entry *entries,
                              uint64_t data_offset, td_error *error) {
  uint64_t end = 0;
  for (size_t i = 0; i < reader->count; end += entries[i++].size) {
    if (entries[i].begin != end)
      return td_fail(error, TD_INVALID_ARGUMENT, "the data of tensor %s %s",
                     td_quote(entries[i].view.name).text,
                     entries[i].begin < end ? "overlaps another's" : "has a gap before it");
  }
  uint64_t size = reader->input.size;
  if (size == TD_UNKNOWN_SIZE || size <= data_offset + end)
    return td_input_require(&reader->input, data_offset + end, error);
  return td_fail(error, TD_INVALID_ARGUMENT, "%" PRIu64 " stray bytes follow the last tensor",
                 size - data_offset - end);
}

// Gives each value a byte of its own in the scratch file, and moves the extent there.
static td_code unpack(td_reader *reader, const td_view *view, td_extent *extent, td_error *error) {
  unsigned bits = td_dtype_info_of(view->dtype)->bits;
  td_extent from = *extent;
  TD_TRY(td_input_make_seekable(from.input, error));
  TD_TRY(td_scratch_extend(&reader->scratch, view->size, extent, error));
  uint8_t packed[TD_BUFFER_SIZE];
  uint8_t values[TD_BUFFER_SIZE];
  for (uint64_t done = 0, count; done < view->size; done += count) {
    count = td_min(view->size - done, sizeof values);
    TD_TRY(
        td_input_read(from.input, from.offset + done / 8 * bits, packed, count * bits / 8, error));
    td_unpack_bits(bits, packed, count, values);
    TD_TRY(td_write_fully(reader->scratch.fd, extent->offset + done, values, count, error));
  }
  return TD_OK;
}

static td_code place_entries(td_reader *reader, struct entry *entries, uint64_t data_offset,
                             td_error *error) {
  qsort(entries, reader->count, sizeof *entries, compare_offsets);
  TD_TRY(check_coverage(reader, entries, data_offset, error));
  qsort(entries, reader->count, sizeof *entries, compare_noted_indexes);
  for (size_t i = 0; i < reader->count; i++) {
    const td_view *view = &entries[i].view;
    reader->tensors[i] = *view;
    reader->extents[i] = (td_extent){&reader->input, data_offset + entries[i].begin};
    if (i > 0 && entries[i].begin < entries[i - 1].begin)
      TD_TRY(td_input_make_seekable(&reader->input, error));
    if (entries[i].size < view->size) TD_TRY(unpack(reader, view, &reader->extents[i], error));
  }
  return TD_OK;
}

static td_code parse_root(td_reader *reader, json_t *root, uint64_t data_offset, td_error *error) {
  if (!json_is_object(root))
    return td_fail(error, TD_INVALID_ARGUMENT, "the safetensors header is not an object");
  TD_TRY(parse_metadata(reader, json_object_get(root, TD_SAFETENSORS_METADATA), error));
  json_object_del(root, TD_SAFETENSORS_METADATA);
  TD_TRY(td_reader_allocate(reader, json_object_size(root), error));
  struct entry *entries = td_arena_allocate(&reader->arena, reader->count, sizeof *entries, error);
  if (!entries) return TD_RESOURCE_EXHAUSTED;
  size_t count = 0;
  const char *name;
  json_t *value;
  json_object_foreach(root, name, value) {
    entries[count] = (struct entry){.view.name = name, .position = count};
    td_code code = parse_entry(reader, value, &entries[count++], error);
    if (code) return td_wrap(error, code, "tensor %s", td_quote(name).text);
  }
  return place_entries(reader, entries, data_offset, error);
}

static void replace_nuls(char *json, size_t size) {
  size_t length = strlen(TD_ESCAPED_NUL);
  for (size_t at = 0; at + length <= size; at++) {
    if (json[at] != '\\') continue;
    if (memcmp(json + at, TD_ESCAPED_NUL, length) == 0)
      memcpy(json + at, TD_ESCAPED_NUL_STAND_IN, length);
    at++; // The escaped character may be a backslash.
  }
}

// As in the safetensors library, the last of two equal keys wins.
static td_code load_plain(td_reader *reader, td_bytes *header, td_error *error) {
  char *text = (char *)header->data + sizeof(uint64_t);
  size_t size = header->size - sizeof(uint64_t);
  replace_nuls(text, size);
  json_error_t problem;
  json_t *root = json_loadb(text, size, 0, &problem);
  if (!root)
    return td_fail(error, TD_INVALID_ARGUMENT, "the safetensors header is bad JSON at byte %d: %s",
                   problem.position, td_quote(problem.text).text);
  td_code code = parse_root(reader, root, header->size, error);
  json_decref(root);
  return code;
}

static td_code keep_stored(td_reader *reader, const td_stored *stored, uint64_t data_offset,
                           td_error *error) {
  size_t count;
  const td_metadata *metadata = td_bundle_metadata(stored->bundle, &count);
  TD_TRY(td_reader_allocate(reader, stored->bundle->count, error));
  reader->metadata = td_arena_allocate(&reader->arena, count, sizeof *metadata, error);
  struct entry *entries = td_arena_allocate(&reader->arena, reader->count, sizeof *entries, error);
  if (!reader->metadata || !entries) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++)
    TD_TRY(keep_metadata(reader, metadata[i], error));
  for (size_t i = 0; i < reader->count; i++) {
    td_view view = td_bundle_view(stored->bundle, i);
    TD_TRY(td_reader_keep(reader, &view, error));
    entries[i] = (struct entry){view, stored->offsets[i], view.size, i, (json_int_t)i};
  }
  return place_entries(reader, entries, data_offset, error);
}

// Reads a file of a device or a backup as the bundle that was stored in it.
static td_code load_stored(td_reader *reader, const td_bytes *header, td_error *error) {
  td_stored stored;
  td_code code = td_stored_parse(header, NULL, NULL, &reader->arena, &stored, error);
  if (code == TD_OK) code = keep_stored(reader, &stored, header->size, error);
  td_bundle_release(stored.bundle);
  return code;
}

static td_code load(td_reader *reader, td_bytes *header, td_error *error) {
  uint64_t size = sizeof size + header_size_of(&reader->input);
  TD_TRY(td_input_require(&reader->input, size, error));
  TD_TRY(td_bytes_reserve(header, size, error));
  TD_TRY(td_input_read(&reader->input, 0, header->data, size, error));
  header->size = size;
  return td_stored_is_sealed(header) ? load_stored(reader, header, error)
                                     : load_plain(reader, header, error);
}

td_code td_safetensors_load(td_reader *reader, td_error *error) {
  td_bytes header = {0};
  td_code code = load(reader, &header, error);
  td_bytes_fini(&header);
  return code;
}
