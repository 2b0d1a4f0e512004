#include "device/file/name.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "tensor/names.h"

#define ITEM_EXTENSION ".item.safetensors"

enum { LONGEST_STEM = 180 };

#define EVICTABLE "+evict"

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

td_file_name td_file_name_of(const td_bundle *bundle, bool is_link) {
  if (td_bundle_is_item(bundle))
    return td_file_name_make(td_bundle_name(bundle), bundle->version, ITEM_EXTENSION);
  char extension[sizeof "+4294967295+18446744073709551615+evict.safetensors"] = ".safetensors";
  if (is_link)
    snprintf(extension, sizeof extension, "+%" PRIu32 "+%" PRIu64 "%s.safetensors", bundle->keep,
             bundle->expires, bundle->is_evictable ? EVICTABLE : "");
  return td_file_name_make(td_bundle_name(bundle), bundle->version, extension);
}

bool td_file_name_holds(const char *bundle_name) {
  return !strchr(td_file_name_make(bundle_name, 0, "").text, '~');
}

// Returns UINT64_MAX unless a digit comes first, since strtoull would pass over white space or a
// sign.
static uint64_t parse_number(const char *text, char **out_end) {
  uint64_t number = strtoull(text, out_end, 10);
  return isdigit((uint8_t)*text) ? number : UINT64_MAX;
}

// `text` is what follows the @ in a file's name.
static bool parse_numbers(const char *text, td_file_facts *facts) {
  char *end;
  facts->version = parse_number(text, &end);
  facts->is_item = strcmp(end, ITEM_EXTENSION) == 0;
  facts->is_link = *end == '+';
  uint64_t keep = facts->is_link ? parse_number(end + 1, &end) : 1;
  if (facts->is_link && *end != '+') return false;
  facts->expires = facts->is_link ? parse_number(end + 1, &end) : 0;
  facts->is_evictable = facts->is_link && td_starts_with(end, EVICTABLE);
  if (facts->is_evictable) end += strlen(EVICTABLE);
  facts->keep = (uint32_t)keep;
  return facts->version > 0 && facts->version <= INT64_MAX && keep > 0 && keep <= TD_MAX_KEEP &&
         facts->expires <= INT64_MAX && (facts->is_item || strcmp(end, ".safetensors") == 0);
}

bool td_file_name_parse(const char *text, td_file_facts *out_facts) {
  td_file_name *bundle_name = &out_facts->name;
  const char *at = strchr(text, '@');
  if (!at || at == text || strlen(text) >= sizeof bundle_name->text ||
      !parse_numbers(at + 1, out_facts))
    return false;

  char *name = bundle_name->text;
  for (const char *next = text; next < at; next++) {
    *name++ = *next;
    if (*next != '%' || at - next < 3) continue;
    name[-1] = (char)strtoul((char[]){next[1], next[2], '\0'}, NULL, 16);
    next += 2;
  }
  *name = '\0';
  if (at[-1] == '~') memcpy(bundle_name->text, text, strlen(text) + 1);
  return td_check_bundle_name(bundle_name->text, NULL) == TD_OK;
}
