#include "tensor/ties.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

enum { MOST_DIGITS = 9 };

bool td_tie_parse(td_metadata entry, td_tie *out_tie) {
  if (!td_starts_with(entry.key, TD_TIE_PREFIX)) return false;
  size_t digits = strspn(entry.value, "0123456789");
  if (digits == 0 || digits > MOST_DIGITS || entry.value[digits] != ' ') return false;
  *out_tie = (td_tie){entry.key + strlen(TD_TIE_PREFIX), (uint32_t)strtoul(entry.value, NULL, 10),
                      entry.value + digits + 1};
  return *out_tie->name && *out_tie->tensor;
}

td_code td_tie_format(td_tie tie, td_arena *arena, td_metadata *out_entry, td_error *error) {
  size_t key_size = sizeof TD_TIE_PREFIX + strlen(tie.name);
  size_t value_size = sizeof "4294967295 " + strlen(tie.tensor);
  char *key = td_arena_allocate(arena, key_size, 1, error);
  char *value = td_arena_allocate(arena, value_size, 1, error);
  if (!key || !value) return TD_RESOURCE_EXHAUSTED;
  snprintf(key, key_size, TD_TIE_PREFIX "%s", tie.name);
  snprintf(value, value_size, "%" PRIu32 " %s", tie.place, tie.tensor);
  *out_entry = (td_metadata){key, value};
  return TD_OK;
}
