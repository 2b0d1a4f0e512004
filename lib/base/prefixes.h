// A set of names, given by the prefixes that they start with.
#ifndef TD_BASE_PREFIXES_H
#define TD_BASE_PREFIXES_H

#include "base/text.h"

// In byte order, and none starts with another. The empty prefix stands for every name.
typedef struct td_prefixes {
  const char *const *items;
  size_t count;
} td_prefixes;

// Most prefixes differ from a name at once, which this finds sooner than a call of strncmp.
static inline bool td_prefixes_cover(td_prefixes prefixes, const char *name) {
  for (size_t i = 0; i < prefixes.count; i++) {
    if (!prefixes.items[i][td_common_length(prefixes.items[i], name)]) return true;
  }
  return false;
}

#endif
