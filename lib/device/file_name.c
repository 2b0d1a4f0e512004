#include "device/file_name.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensor/names.h"

enum { LONGEST_STEM = 180 };

// A leading dot would hide the file, and a leading hyphen would look like a flag.
static bool is_plain(char byte, bool is_first) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || byte == '_' || (!is_first && (byte == '.' || byte == '-'));
}

td_file_name td_file_name_make(const char *text, uint64_t number, const char *extension) {
  td_file_name name;
  size_t length = 0;
  for (; *text && length < LONGEST_STEM; text++) {
    if (is_plain(*text, length == 0))
      name.text[length++] = *text;
    else
      length += (size_t)sprintf(name.text + length, "%%%02X", (uint8_t)*text);
  }
  snprintf(name.text + length, sizeof name.text - length, "%s@%" PRIu64 "%s", *text ? "~" : "",
           number, extension);
  return name;
}

td_file_name td_file_name_of(const char *bundle_name, uint64_t version) {
  return td_file_name_make(bundle_name, version, ".safetensors");
}

bool td_file_name_parse(const char *text, td_file_name *out_bundle_name, uint64_t *out_version) {
  const char *at = strchr(text, '@');
  if (!at || at == text || strlen(text) >= sizeof out_bundle_name->text) return false;
  char *end;
  *out_version = strtoull(at + 1, &end, 10);
  if (*out_version == 0 || *out_version > INT64_MAX || strcmp(end, ".safetensors") != 0)
    return false;

  char *name = out_bundle_name->text;
  for (const char *next = text; next < at; next++) {
    *name++ = *next;
    if (*next != '%' || at - next < 3) continue;
    name[-1] = (char)strtoul((char[]){next[1], next[2], '\0'}, NULL, 16);
    next += 2;
  }
  *name = '\0';
  if (at[-1] == '~') memcpy(out_bundle_name->text, text, strlen(text) + 1);
  return td_check_bundle_name(out_bundle_name->text, NULL) == TD_OK;
}
