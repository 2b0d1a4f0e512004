#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/units.h"
#include "format/safetensors/header.h"
#include "format/safetensors/stored.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

static uint64_t read_checksum(const void *digits) {
  char text[TD_CHECKSUM_DIGITS + 1] = "";
  return strtoull(memcpy(text, digits, TD_CHECKSUM_DIGITS), NULL, 16);
}

bool td_stored_is_sealed(td_bytes *header) {
  if (header->size < TD_STORED_CHECKSUM_OFFSET + TD_CHECKSUM_DIGITS ||
      memcmp(header->data + sizeof(uint64_t), TD_STORED_OPENING, strlen(TD_STORED_OPENING)) != 0)
    return false;
  uint8_t *digits = header->data + TD_STORED_CHECKSUM_OFFSET;
  char stated[TD_CHECKSUM_DIGITS];
  char actual[TD_CHECKSUM_DIGITS + 1];
  memcpy(stated, digits, sizeof stated);
  memset(digits, '0', sizeof stated);
  snprintf(actual, sizeof actual, "%016" PRIx64, td_hash(header->data, header->size, 0));
  memcpy(digits, stated, sizeof stated);
  return memcmp(stated, actual, sizeof stated) == 0;
}

td_code td_stored_read(int fd, uint64_t file_size, td_bytes *header, td_error *error) {
  uint64_t size = 0;
  size_t got;
  TD_TRY(td_read_fully(fd, 0, &size, sizeof size, &got, error));
  if (size < TD_STORED_CHECKSUM_OFFSET + TD_CHECKSUM_DIGITS ||
      size > td_min(file_size, TD_SAFETENSORS_MAX_HEADER))
    return td_fail(error, TD_DATA_LOSS, "its header has an impossible length");
  TD_TRY(td_bytes_reserve(header, sizeof size + size, error));
  TD_TRY(td_read_fully(fd, 0, header->data, sizeof size + size, &header->size, error));
  if (header->size < sizeof size + size)
    return td_fail(error, TD_DATA_LOSS, "its header is cut short");
  if (td_stored_is_sealed(header)) return TD_OK;
  return td_fail(error, TD_DATA_LOSS, "its header does not match its checksum");
}

static const char *fact(const json_t *metadata, const char *key) {
  const char *value = json_string_value(json_object_get(metadata, key));
  return value ? value : "";
}

// Returns NULL if the tensor has no such fact.
static const char *tensor_fact(const json_t *metadata, const char *kind, size_t index) {
  char key[64];
  snprintf(key, sizeof key, TD_STORED_PREFIX "%s.%zu", kind, index);
  return json_string_value(json_object_get(metadata, key));
}

// Parses a dtype's name followed by the dimensions, such as "string 2 3".
static td_code parse_type(const char *text, td_view *view, int64_t *dims, td_error *error) {
  size_t length = strcspn(text, " ");
  for (view->dtype = (td_dtype)TD_DTYPE_END; view->dtype > TD_NO_DTYPE; view->dtype--) {
    const char *name = td_dtype_name(view->dtype);
    if (name && strlen(name) == length && td_starts_with(text, name)) break;
  }
  char *at = (char *)text + length;
  for (view->rank = 0; *at == ' ' && view->rank < TD_MAX_RANK; view->rank++)
    dims[view->rank] = strtoll(at + 1, &at, 10);
  return td_view_check(view, error);
}

static td_code create_bundle(json_t *tensors, json_t *metadata, const char *bundle_name,
                             td_allocator *allocator, td_arena *arena, td_bundle **out_bundle,
                             td_error *error) {
  const char **names = td_arena_allocate(arena, json_object_size(tensors), sizeof *names, error);
  td_metadata *entries =
      td_arena_allocate(arena, json_object_size(metadata), sizeof *entries, error);
  if (!names || !entries) return TD_RESOURCE_EXHAUSTED;
  td_bundle_parts parts = {.name = bundle_name, .tensor_names = names, .metadata = entries};
  const char *key;
  json_t *value;
  json_object_foreach(tensors, key, value) {
    const char *name = tensor_fact(metadata, "name", parts.count);
    names[parts.count++] = name ? name : key;
  }
  json_object_foreach(metadata, key, value) {
    bool is_escaped = td_starts_with(key, TD_STORED_USER_PREFIX);
    if (is_escaped || !td_starts_with(key, TD_STORED_PREFIX))
      entries[parts.metadata_count++] = (td_metadata){
          key + (is_escaped ? strlen(TD_STORED_USER_PREFIX) : 0), fact(metadata, key)};
  }
  return td_bundle_create(allocator, &parts, out_bundle, error);
}

static td_code describe_tensors(json_t *tensors, const json_t *metadata, td_stored *stored,
                                td_error *error) {
  size_t index = 0;
  const char *key;
  json_t *entry;
  json_object_foreach(tensors, key, entry) {
    int64_t dims[TD_MAX_RANK];
    td_view view = {0};
    const char *type = tensor_fact(metadata, "type", index);
    TD_TRY(td_safetensors_parse_entry(entry, &view, dims, &stored->offsets[index], error));
    if (type) TD_TRY(parse_type(type, &view, dims, error));
    TD_TRY(td_bundle_describe_slot(stored->bundle, index++, &view, error));
  }
  return TD_OK;
}

static td_code parse_checksums(const char *digits, td_arena *arena, td_stored *stored,
                               td_error *error) {
  stored->checksum_count = *digits ? td_block_count(stored->bundle->size) : 0;
  if (strlen(digits) != stored->checksum_count * TD_CHECKSUM_DIGITS)
    return td_fail(error, TD_INVALID_ARGUMENT, "it has the wrong number of checksums");
  stored->checksums = td_arena_allocate(arena, stored->checksum_count, sizeof(uint64_t), error);
  if (!stored->checksums) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < stored->checksum_count; i++)
    stored->checksums[i] = read_checksum(digits + i * TD_CHECKSUM_DIGITS);
  return TD_OK;
}

static td_code parse(json_t *tensors, json_t *metadata, const char *name, td_allocator *allocator,
                     td_arena *arena, td_stored *stored, td_error *error) {
  const char *format = fact(metadata, "tensord.format");
  stored->is_format_1 = strcmp(format, "1") == 0;
  if (!stored->is_format_1 && strcmp(format, "3") != 0)
    return td_fail(error, TD_UNIMPLEMENTED, "it has format %s, which needs a newer tensord",
                   td_quote(format).text);
  TD_TRY(create_bundle(tensors, metadata, name ? name : fact(metadata, "tensord.name"), allocator,
                       arena, &stored->bundle, error));
  td_bundle *bundle = stored->bundle;
  TD_TRY(td_parse_count(fact(metadata, "tensord.version"), 1, INT64_MAX, &bundle->version, error));
  TD_TRY(td_parse_count(fact(metadata, "tensord.expires"), 0, INT64_MAX, &bundle->expires, error));
  uint64_t keep = 1;
  if (!stored->is_format_1) {
    uint64_t superseded;
    TD_TRY(td_parse_count(fact(metadata, "tensord.keep"), 0, TD_MAX_KEEP, &keep, error));
    TD_TRY(td_parse_count(fact(metadata, "tensord.supersedes"), 0, bundle->version - 1, &superseded,
                          error));
    TD_TRY(td_bundle_set_supersedes(bundle, superseded, error));
  }
  bundle->keep = (uint32_t)keep;
  bundle->is_evictable = strcmp(fact(metadata, "tensord.evictable"), "1") == 0;
  TD_TRY(td_bundle_set_origin_device(bundle, fact(metadata, "tensord.origin_device"), error));
  stored->offsets = td_arena_allocate(arena, bundle->count, sizeof(uint64_t), error);
  if (!stored->offsets) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(describe_tensors(tensors, metadata, stored, error));
  return parse_checksums(fact(metadata, "tensord.blocks"), arena, stored, error);
}

td_code td_stored_parse(const td_bytes *header, const char *name, td_allocator *allocator,
                        td_arena *arena, td_stored *out_stored, td_error *error) {
  *out_stored = (td_stored){0};
  json_error_t problem;
  json_t *root =
      td_json_load(header->data + sizeof(uint64_t), header->size - sizeof(uint64_t), &problem);
  // The checksum was right, so this is the JSON that the daemon wrote.
  if (!root)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "cannot parse its header: %s",
                   td_quote(problem.text).text);
  json_t *metadata = json_incref(json_object_get(root, TD_SAFETENSORS_METADATA));
  json_object_del(root, TD_SAFETENSORS_METADATA);
  td_code code = parse(root, metadata, name, allocator, arena, out_stored, error);
  json_decref(metadata);
  json_decref(root);
  return code == TD_INVALID_ARGUMENT ? td_wrap(error, TD_DATA_LOSS, "its header makes no sense")
                                     : code;
}
