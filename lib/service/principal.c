#include "service/principal.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/memory/allocator.h"
#include "base/text.h"
#include "store/quota.h"
#include "store/room.h"

static const char *const every_name[] = {""};

const td_principal td_trusted_peer = {
    .name = "", .has_every_name = {true, true}, .prefixes = {{every_name, 1}, {every_name, 1}}};

static int compare_grants(const void *a, const void *b) {
  return strcmp(((const td_grant *)a)->prefix, ((const td_grant *)b)->prefix);
}

static const char *copy_text(char **room, const char *text) {
  const char *copy = *room;
  *room = stpcpy(*room, text) + 1;
  return copy;
}

// The grants are sorted, so a prefix that covers others comes just ahead of them.
static void add_prefix(td_principal *self, td_access access, const char *prefix) {
  td_prefixes *set = &self->prefixes[access];
  if (set->count > 0 && td_starts_with(prefix, set->items[set->count - 1])) return;
  ((const char **)set->items)[set->count++] = prefix;
  self->has_every_name[access] = !*prefix;
  if (access == TD_TO_READ && *prefix) self->view = td_hash(prefix, strlen(prefix), self->view) | 1;
}

td_code td_principal_create(const td_principal_plan *plan, const td_principal **out_principal,
                            td_error *error) {
  size_t count = plan->grant_count;
  size_t size = sizeof(td_principal) + strlen(plan->name) + 1;
  for (size_t i = 0; i < count; i++)
    size += TD_ACCESSES * sizeof(char *) + strlen(plan->grants[i].prefix) + 1;
  td_principal *self = td_allocate(NULL, size, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  const char **items = (const char **)(self + 1);
  char *room = (char *)(items + TD_ACCESSES * count);
  *self = (td_principal){.references = 1,
                         .size = size,
                         .name = copy_text(&room, plan->name),
                         .quota_size = plan->quota_size,
                         .prefixes = {{items, 0}, {items + count, 0}}};
  qsort(plan->grants, count, sizeof(td_grant), compare_grants);
  for (const td_grant *grant = plan->grants; grant < plan->grants + count; grant++) {
    const char *prefix = copy_text(&room, grant->prefix);
    add_prefix(self, TD_TO_READ, prefix);
    if (grant->access == TD_TO_WRITE) add_prefix(self, TD_TO_WRITE, prefix);
  }
  *out_principal = self;
  return TD_OK;
}

td_code td_principal_attach(const td_principal *principal, td_store *store, td_error *error) {
  td_principal *self = (td_principal *)principal;
  td_prefixes own = self->prefixes[TD_TO_WRITE];
  if (!self->has_every_name[own.count ? TD_TO_WRITE : TD_TO_READ]) td_store_keep_names_apart(store);
  if (!self->quota_size || own.count == 0) return TD_OK;
  return td_quota_create(store, self->name, own.items, own.count, self->quota_size, &self->quota,
                         error);
}

const td_principal *td_principal_retain(const td_principal *principal) {
  if (principal && principal->references) ((td_principal *)principal)->references++;
  return principal;
}

void td_principal_release(const td_principal *principal) {
  td_principal *self = (td_principal *)principal;
  if (!self || !self->references || --self->references > 0) return;
  td_quota_release(self->quota);
  td_deallocate(NULL, self, self->size);
}

td_prefixes td_principal_narrow(const td_principal *principal, const char *const *prefix) {
  if (td_principal_may(principal, TD_TO_READ, *prefix)) return (td_prefixes){prefix, 1};
  td_prefixes set = principal->prefixes[TD_TO_READ];
  for (; set.count > 0 && !td_starts_with(set.items[0], *prefix); set.count--)
    set.items++;
  while (set.count > 0 && !td_starts_with(set.items[set.count - 1], *prefix))
    set.count--;
  return set;
}
