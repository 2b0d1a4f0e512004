#include "client/lib/sightings.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct sighting {
  const char *name;
  uint64_t version;
};

static int compare_names(const void *a, const void *b) {
  return strcmp(((const struct sighting *)a)->name, ((const struct sighting *)b)->name);
}

static void insert(td_sightings *sightings, const char *name, uint64_t version) {
  if (sightings->count == TD_MAX_SIGHTINGS) td_sightings_fini(sightings);
  size_t size = strlen(name) + 1;
  struct sighting *added = malloc(sizeof *added + size);
  if (!added) return;
  *added = (struct sighting){memcpy(added + 1, name, size), version};
  if (tsearch(added, &sightings->tree, compare_names))
    sightings->count++;
  else
    free(added);
}

bool td_sightings_add(td_sightings *sightings, const char *name, uint64_t version) {
  struct sighting **found =
      tfind(&(struct sighting){.name = name}, &sightings->tree, compare_names);
  if (found && (*found)->version == version) return false;
  if (found)
    (*found)->version = version;
  else
    insert(sightings, name, version);
  return true;
}

void td_sightings_fini(td_sightings *sightings) {
  tdestroy(sightings->tree, free);
  *sightings = (td_sightings){0};
}
