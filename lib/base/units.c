#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/numbers.h"

struct unit {
  const char *suffix;
  uint64_t scale;
};

// Returns the end of the digits.
static const char *read_digits(const char *text, uint64_t *out_value) {
  for (*out_value = 0; *text >= '0' && *text <= '9'; text++)
    *out_value = td_add(td_multiply(*out_value, 10), (uint64_t)(*text - '0'));
  return text;
}

// Rounds a fraction up, so that a small quantity does not become zero, which often means "none".
static bool parse_quantity(const char *text, const struct unit *units, uint64_t *out_value) {
  enum { MAX_DECIMALS = 6 };
  uint64_t whole;
  uint64_t fraction = 0;
  uint64_t divisor = 1;
  const char *end = read_digits(text, &whole);
  if (end == text) return false;
  if (*end == '.') {
    const char *decimals = end + 1;
    end = read_digits(decimals, &fraction);
    if (end == decimals || end - decimals > MAX_DECIMALS) return false;
    for (; decimals < end; decimals++)
      divisor *= 10;
  }
  end += strspn(end, " ");
  while (units->suffix && strcasecmp(end, units->suffix) != 0)
    units++;
  *out_value =
      td_add(td_multiply(whole, units->scale), (fraction * units->scale + divisor - 1) / divisor);
  return units->suffix && *out_value <= INT64_MAX;
}

td_code td_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *out_count,
                       td_error *error) {
  const char *end = read_digits(text, out_count);
  if (end != text && !*end && *out_count >= least && *out_count <= most) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "%s is not a whole number from %" PRIu64 " to %" PRIu64, td_quote(text).text,
                 least, most);
}

td_code td_parse_size(const char *text, uint64_t *out_bytes, td_error *error) {
  static const struct unit units[] = {
      {"", 1},
      {"B", 1},
      {"K", 1ULL << 10},
      {"KB", 1ULL << 10},
      {"KiB", 1 << 10},
      {"M", 1ULL << 20},
      {"MB", 1ULL << 20},
      {"MiB", 1ULL << 20},
      {"G", 1ULL << 30},
      {"GB", 1ULL << 30},
      {"GiB", 1ULL << 30},
      {"T", 1ULL << 40},
      {"TB", 1ULL << 40},
      {"TiB", 1ULL << 40},
      {NULL, 0},
  };
  if (parse_quantity(text, units, out_bytes)) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "%s is not a size; write it like 512M or 4G",
                 td_quote(text).text);
}

td_code td_parse_duration(const char *text, uint64_t *out_milliseconds, td_error *error) {
  static const struct unit units[] = {
      {"ms", 1}, {"", 1000}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {"d", 86400000}, {NULL, 0},
  };
  if (parse_quantity(text, units, out_milliseconds)) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "%s is not a duration; write it like 250ms, 30s or 10m", td_quote(text).text);
}

td_phrase td_format_size(uint64_t bytes) {
  td_phrase phrase;
  if (bytes < 1024) {
    snprintf(phrase.text, sizeof phrase.text, "%" PRIu64 " B", bytes);
    return phrase;
  }
  const char *prefix = "KMGTPE";
  double value = (double)bytes / 1024;
  for (; value >= 1023.95; prefix++)
    value /= 1024;
  snprintf(phrase.text, sizeof phrase.text, "%.1f %ciB", value, *prefix);
  return phrase;
}
