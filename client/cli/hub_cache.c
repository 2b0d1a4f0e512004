#include "client/cli/hub_cache.h"

#include "base/text.h"

#define REPOSITORY "models--"
#define SNAPSHOTS "/snapshots/"

td_span td_cached_repository(const char *real_path) {
  for (const char *at = real_path; (at = strstr(at, "/" REPOSITORY));) {
    size_t size = strcspn(++at, "/");
    if (size > strlen(REPOSITORY) && td_starts_with(at + size, SNAPSHOTS))
      return (td_span){(const uint8_t *)at, size};
  }
  return td_span_of("");
}

td_code td_snapshot_model(td_arena *arena, const char *real_path, const char **out_name,
                          td_error *error) {
  td_span repository = td_cached_repository(real_path);
  const char *start = (const char *)repository.data;
  *out_name = NULL;
  if (repository.size == 0 || strchr(start + repository.size + strlen(SNAPSHOTS), '/'))
    return TD_OK;
  char *name =
      td_arena_copy(arena, start + strlen(REPOSITORY), repository.size - strlen(REPOSITORY), error);
  if (!name) return TD_RESOURCE_EXHAUSTED;
  char *dashes = strstr(name, "--"); // The hub allows no name to have two in a row.
  if (dashes) {
    *dashes = '/';
    memmove(dashes + 1, dashes + 2, strlen(dashes + 2) + 1);
  }
  *out_name = name;
  return TD_OK;
}
