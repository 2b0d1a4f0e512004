#include "tensor/names.h"

#include <stdlib.h>
#include <string.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

static td_code check_name(const char *kind, const char *name, size_t size, td_error *error) {
  if (size > TD_MAX_NAME_SIZE)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s name %s has %zu bytes; the limit is %d", kind,
                   td_quote(name).text, size, TD_MAX_NAME_SIZE);
  if (!td_is_utf8(name, size))
    return td_fail(error, TD_INVALID_ARGUMENT, "%s name %s is not UTF-8", kind,
                   td_quote(name).text);
  return TD_OK;
}

// The usual name, and on every send's path. With no early exit, the loop can be vectorised.
static bool is_plain_ascii(const char *name, size_t size) {
  uint8_t is_odd = 0;
  for (size_t i = 0; i < size; i++)
    is_odd |= (uint8_t)(name[i] - ' ') > '~' - ' ' || name[i] == ':';
  return !is_odd;
}

td_code td_check_bundle_name(const char *name, td_error *error) {
  if (td_is_empty(name)) return td_fail(error, TD_INVALID_ARGUMENT, "the bundle name is empty");
  size_t size = strlen(name);
  if (size <= TD_MAX_NAME_SIZE && is_plain_ascii(name, size)) return TD_OK;
  TD_TRY(check_name("bundle", name, size, error));
  for (size_t at = 0; at < size;) {
    uint32_t character;
    at += td_utf8_decode(name + at, size - at, &character);
    if (character == ':' || td_is_control(character))
      return td_fail(error, TD_INVALID_ARGUMENT, "bundle name %s has a %s, which is not allowed",
                     td_quote(name).text, character == ':' ? "colon" : "control character");
  }
  return TD_OK;
}

td_code td_check_tensor_name(const char *name, td_error *error) {
  return name ? check_name("tensor", name, strlen(name), error) : TD_OK;
}

td_code td_check_tensor_count(uint64_t count, td_error *error) {
  if (count <= TD_MAX_TENSORS) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "too many tensors: a bundle holds at most %d",
                 TD_MAX_TENSORS);
}

static td_code check_keys_differ(const td_metadata *metadata, size_t count, td_error *error) {
  if (count < 2) return TD_OK;
  const char **keys = td_allocate(NULL, count * sizeof *keys, error);
  if (!keys) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++)
    keys[i] = metadata[i].key;
  qsort(keys, count, sizeof *keys, td_compare_strings);
  td_code code = TD_OK;
  for (size_t i = 1; i < count && code == TD_OK; i++) {
    if (strcmp(keys[i - 1], keys[i]) == 0)
      code = td_fail(error, TD_INVALID_ARGUMENT, "two metadata entries have the key %s",
                     td_quote(keys[i]).text);
  }
  td_deallocate(NULL, keys, count * sizeof *keys);
  return code;
}

td_code td_check_metadata(const td_metadata *metadata, size_t count, td_error *error) {
  size_t total = 0;
  for (size_t i = 0; i < count; i++) {
    size_t key_size = strlen(metadata[i].key);
    size_t value_size = strlen(metadata[i].value);
    if (!td_is_utf8(metadata[i].key, key_size) || !td_is_utf8(metadata[i].value, value_size))
      return td_fail(error, TD_INVALID_ARGUMENT, "metadata entry %s is not UTF-8",
                     td_quote(metadata[i].key).text);
    total += key_size + value_size;
  }
  if (count <= TD_MAX_METADATA_COUNT && total <= TD_MAX_METADATA_SIZE)
    return check_keys_differ(metadata, count, error);
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "the metadata has %zu entries and %zu bytes; the limits are %d and %d", count,
                 total, TD_MAX_METADATA_COUNT, TD_MAX_METADATA_SIZE);
}
