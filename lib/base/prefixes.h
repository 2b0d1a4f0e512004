// A set of names, given by the prefixes that they start with.
#ifndef TD_BASE_PREFIXES_H
#define TD_BASE_PREFIXES_H

#include "base/text.h"

// In byte order, and none starts with another. The empty prefix stands for every name.
typedef struct td_prefixes {
  const char *const *items;
  size_t count;
} td_prefixes;

static inline bool td_prefixes_cover(td_prefixes prefixes, const char *name) {
  for (size_t i = 0; i < prefixes.count; i++) {
    if (td_starts_with(name, prefixes.items[i])) return true;
  }
  return false;
}

#endif
