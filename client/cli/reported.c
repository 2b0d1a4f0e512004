#include "client/cli/reported.h"

#include <inttypes.h>

#include "base/numbers.h"

json_t *td_text_json(const char *text) {
  json_t *json = json_string(text);
  if (json) return json;
  char escaped[4096];
  td_escape(text, strlen(text), escaped, sizeof escaped);
  return json_string(escaped);
}

json_t *td_optional_text_json(const char *text) {
  return *text ? td_text_json(text) : json_null();
}

json_t *td_count_json(uint64_t count) {
  return json_integer((json_int_t)td_min(count, INT64_MAX));
}

td_phrase td_format_duration(uint64_t milliseconds) {
  static const struct {
    const char *name;
    uint64_t milliseconds;
  } units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
  size_t i = 0;
  while (i + 1 < TD_COUNT_OF(units) && milliseconds < 2 * units[i].milliseconds)
    i++;
  td_phrase phrase;
  snprintf(phrase.text, sizeof phrase.text, "%" PRIu64 "%s", milliseconds / units[i].milliseconds,
           units[i].name);
  return phrase;
}

unsigned td_percent(uint64_t part, uint64_t whole) {
  if (part >= whole) return whole ? 100 : 0;
  return (unsigned)td_min((uint64_t)(100 * (double)part / (double)whole), 99);
}
