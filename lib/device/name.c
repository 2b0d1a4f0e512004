#include "device/name.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"

enum { MAX_WORDS = 3 };

// The parser allows spaces, a plus sign and leading zeros, as Python's int() does. Unlike
// TensorFlow's parser, it does not wrap at 32 bits.
static bool parse_number(td_span word, int64_t *out_number) {
  const char *text = (const char *)word.data;
  char *end;
  *out_number = strtoll(text, &end, 10);
  bool has_digits = end != text;
  while (isspace((unsigned char)*end))
    end++;
  return has_digits && end == text + word.size && *out_number >= 0;
}

static td_span open_if_wildcard(td_span word) {
  return td_span_is(word, "*") ? td_span_of("") : word;
}

// `words` is a type and perhaps an index.
static bool parse_device(const td_span *words, size_t count, td_device_spec *spec) {
  if (spec->type.data) return false;
  spec->type = open_if_wildcard(words[0]);
  return count == 1 || td_span_is(words[1], "*") || parse_number(words[1], &spec->index);
}

// One part is the words between two slashes.
static bool parse_part(const td_span *words, size_t count, td_device_spec *spec) {
  if (words[0].size == 0) return true;
  if (count == 2 && td_span_is(words[0], "job")) {
    spec->job = open_if_wildcard(words[1]);
    return true;
  }
  if (count == 2 && td_span_is(words[0], "replica")) return parse_number(words[1], &spec->replica);
  if (count == 2 && td_span_is(words[0], "task")) return parse_number(words[1], &spec->task);
  if (count == 3) return td_span_is(words[0], "device") && parse_device(words + 1, 2, spec);
  return isalpha(words[0].data[0]) && parse_device(words, count, spec);
}

bool td_device_spec_parse(const char *name, td_device_spec *out_spec) {
  *out_spec =
      (td_device_spec){.replica = TD_ANY_NUMBER, .task = TD_ANY_NUMBER, .index = TD_ANY_NUMBER};
  while (*name) {
    td_span words[MAX_WORDS];
    size_t count = 0;
    for (char separator = ':'; separator == ':'; name += separator != '\0') {
      if (count == MAX_WORDS) return false;
      words[count] = (td_span){(const uint8_t *)name, strcspn(name, ":/")};
      name += words[count++].size;
      separator = *name;
    }
    if (!parse_part(words, count, out_spec)) return false;
  }
  return true;
}

static bool word_matches(td_span spec, td_span full,
                         int (*compare)(const char *, const char *, size_t)) {
  return spec.size == 0 ||
         (spec.size == full.size &&
          compare((const char *)spec.data, (const char *)full.data, spec.size) == 0);
}

static bool number_matches(int64_t spec, int64_t full) {
  return spec == TD_ANY_NUMBER || spec == full;
}

bool td_device_spec_matches(const td_device_spec *spec, const td_device_spec *full) {
  return number_matches(spec->index, full->index) && number_matches(spec->task, full->task) &&
         number_matches(spec->replica, full->replica) &&
         word_matches(spec->type, full->type, strncasecmp) &&
         word_matches(spec->job, full->job, strncmp);
}

td_code td_check_job_name(const char *job, td_error *error) {
  size_t size = 0;
  while (isalnum((unsigned char)job[size]) || job[size] == '_')
    size++;
  if (isalpha((unsigned char)job[0]) && !job[size] && size <= TD_MAX_JOB_SIZE) return TD_OK;
  return td_fail(
      error, TD_INVALID_ARGUMENT,
      "bad job name %s: it must start with a letter, and have at most %d letters, digits "
      "and underscores",
      td_quote(job).text, TD_MAX_JOB_SIZE);
}

const char *td_short_device_name(const char *name) {
  const char *part = strstr(name, "/device:");
  return part ? part + strlen("/device:") : name;
}
