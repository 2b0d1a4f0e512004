// The header is written an entry at a time. Built as one JSON tree, it could take hundreds of MiB
// that the budget does not count.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/memory/allocator.h"
#include "base/text.h"
#include "format/safetensors/header.h"
#include "format/safetensors/stored.h"
#include "tensor/dtype.h"

// All that td_stored_seal fills in stands at the start, with a fixed width.
#define FIXED_PART                                                                                 \
  TD_STORED_OPENING                                                                                \
  "0000000000000000\",\"tensord.format\":\"3\",\"tensord.version\":\"%020" PRIu64                  \
  "\",\"tensord.expires\":\"%020" PRIu64 "\",\"tensord.keep\":\"%04" PRIu32                        \
  "\",\"tensord.supersedes\":\"%020" PRIu64                                                        \
  "\",\"tensord.evictable\":\"%d\",\"tensord.blocks\":\""

enum { DATA_ALIGNMENT = 4096, FIXED_PART_CAPACITY = 352, KEY_CAPACITY = 64 };

static td_code append_text(td_bytes *header, const char *text, td_error *error) {
  return td_bytes_append(header, text, strlen(text), error);
}

// Releases `key` and `value`, even after a failure.
static td_code append_member(td_bytes *header, json_t *key, json_t *value, td_error *error) {
  td_code code = append_text(header, ",", error);
  if (code == TD_OK) code = td_json_append(header, json_incref(key), error);
  if (code == TD_OK) code = append_text(header, ":", error);
  if (code == TD_OK) code = td_json_append(header, json_incref(value), error);
  json_decref(key);
  json_decref(value);
  return code;
}

static bool has_usable_name(const td_view *view) {
  return *view->name && strcmp(view->name, TD_SAFETENSORS_METADATA) != 0;
}

// A tensor that cannot go by its name goes by its index, with a suffix if another tensor has that
// name.
static json_t *key_of(const td_bundle *bundle, const td_view *view, size_t index) {
  if (has_usable_name(view)) return json_string(view->name);
  char key[KEY_CAPACITY];
  snprintf(key, sizeof key, "%zu", index);
  for (size_t suffix = 1; td_bundle_find_named(bundle, key, &(size_t){0}); suffix++)
    snprintf(key, sizeof key, "%zu_%zu", index, suffix);
  return json_string(key);
}

static json_t *type_of(const td_view *view) {
  char text[(TD_MAX_RANK + 1) * sizeof " 9223372036854775807"];
  char *end = stpcpy(text, td_dtype_name(view->dtype));
  for (size_t i = 0; i < view->rank; i++)
    end += sprintf(end, " %" PRId64, view->dims[i]);
  return json_string(text);
}

static td_code append_metadata(td_bytes *header, const td_bundle *bundle, const td_view *views,
                               td_error *error) {
  TD_TRY(append_member(header, json_string("tensord.name"), json_string(td_bundle_name(bundle)),
                       error));
  if (td_bundle_is_followed(bundle))
    TD_TRY(append_member(header, json_string("tensord.origin_device"),
                         json_string(td_bundle_origin_device(bundle)), error));
  for (size_t i = 0; i < bundle->count; i++) {
    if (!has_usable_name(&views[i]))
      TD_TRY(append_member(header, json_sprintf("tensord.name.%zu", i), json_string(views[i].name),
                           error));
    if (!td_safetensors_holds_as_is(&views[i]))
      TD_TRY(append_member(header, json_sprintf("tensord.type.%zu", i), type_of(&views[i]), error));
  }
  size_t count;
  const td_metadata *metadata = td_bundle_metadata(bundle, &count);
  for (size_t i = 0; i < count; i++) {
    const char *prefix =
        td_starts_with(metadata[i].key, TD_STORED_PREFIX) ? TD_STORED_USER_PREFIX : "";
    TD_TRY(append_member(header, json_sprintf("%s%s", prefix, metadata[i].key),
                         json_string(metadata[i].value), error));
  }
  return append_text(header, "}", error);
}

static td_code append_tensors(td_bytes *header, const td_bundle *bundle, const td_view *views,
                              const uint64_t *offsets, td_error *error) {
  for (size_t i = 0; i < bundle->count; i++) {
    td_view bytes = {.dtype = TD_UINT8,
                     .rank = 1,
                     .dims = (int64_t[]){(int64_t)views[i].size},
                     .size = views[i].size};
    const td_view *shown = td_safetensors_holds_as_is(&views[i]) ? &views[i] : &bytes;
    TD_TRY(append_member(header, key_of(bundle, &views[i], i),
                         td_safetensors_entry(shown, offsets[i]), error));
  }
  return append_text(header, "}", error);
}

// Returns the offset in the header at which the fixed part ends.
static size_t write_fixed_part(td_bytes *header, const td_bundle *bundle) {
  char text[FIXED_PART_CAPACITY];
  size_t size = (size_t)snprintf(text, sizeof text, FIXED_PART, bundle->version, bundle->expires,
                                 bundle->keep, td_bundle_supersedes(bundle), bundle->is_evictable);
  memcpy(header->data + sizeof(uint64_t), text, size);
  return sizeof(uint64_t) + size;
}

static td_code draft(const td_bundle *bundle, const td_view *views, size_t checksum_count,
                     td_bytes *header, uint64_t *offsets, td_error *error) {
  size_t digits = checksum_count * TD_CHECKSUM_DIGITS;
  TD_TRY(td_bytes_reserve(header, FIXED_PART_CAPACITY + digits + DATA_ALIGNMENT, error));
  header->size = write_fixed_part(header, bundle) + digits;
  TD_TRY(append_text(header, "\"", error));
  td_safetensors_lay_out(views, bundle->count, offsets);
  TD_TRY(append_metadata(header, bundle, views, error));
  TD_TRY(append_tensors(header, bundle, views, offsets, error));
  return td_safetensors_close_header(header, DATA_ALIGNMENT, error);
}

td_code td_stored_draft(const td_bundle *bundle, size_t checksum_count, td_bytes *header,
                        uint64_t *out_offsets, td_error *error) {
  td_view *views = td_allocate(header->allocator, bundle->count * sizeof *views, error);
  if (!views) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < bundle->count; i++)
    views[i] = td_bundle_view(bundle, i);
  td_code code = draft(bundle, views, checksum_count, header, out_offsets, error);
  td_deallocate(header->allocator, views, bundle->count * sizeof *views);
  return code;
}

static void write_checksum(uint8_t *digits, uint64_t checksum) {
  char text[TD_CHECKSUM_DIGITS + 1];
  snprintf(text, sizeof text, "%016" PRIx64, checksum);
  memcpy(digits, text, TD_CHECKSUM_DIGITS);
}

void td_stored_seal(td_bytes *header, const td_bundle *bundle, const uint64_t *checksums,
                    size_t checksum_count) {
  uint8_t *digits = header->data + write_fixed_part(header, bundle);
  for (size_t i = 0; i < checksum_count; i++)
    write_checksum(digits + i * TD_CHECKSUM_DIGITS, checksums[i]);
  write_checksum(header->data + TD_STORED_CHECKSUM_OFFSET, td_hash(header->data, header->size, 0));
}
