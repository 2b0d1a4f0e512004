// The last version that a watch has seen of each name.
#ifndef TD_CLIENT_SIGHTINGS_H
#define TD_CLIENT_SIGHTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Removals are not reported, so the names could pile up for ever. Past this many, all are
// forgotten.
enum { TD_MAX_SIGHTINGS = 100000 };

// Starts zeroed.
typedef struct td_sightings {
  void *tree;
  size_t count;
} td_sightings;

// Returns whether the version is news. What it has no memory to note is news the next time too.
bool td_sightings_add(td_sightings *sightings, const char *name, uint64_t version);

void td_sightings_fini(td_sightings *sightings);

#endif
