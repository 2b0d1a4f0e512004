#include "tensor/merge.h"

#include "base/error.h"
#include "tensor/ties.h"

struct merging {
  const td_bundle *base;
  const td_bundle *changes;
  td_arena *arena;
  const char **names;
  td_tensor_origin *origins;
  size_t count;
  size_t *places; // Of each tensor of `changes`, in the result.
  td_metadata *metadata;
  size_t metadata_count;
};

// Returns whether the entry is a tie that has an effect, and gives its tensor's index.
static bool find_tie(const td_bundle *bundle, td_metadata entry, td_tie *out_tie,
                     size_t *out_index) {
  return td_tie_parse(entry, out_tie) && td_bundle_find_tied(bundle, out_tie->name, out_index);
}

// The names that have a tensor of their own in the base.
static td_code replace_named(struct merging *self, td_error *error) {
  const td_bundle *changes = self->changes;
  size_t place;
  for (size_t i = 0; i < changes->count; i++) {
    const char *name = td_bundle_view(changes, i).name;
    if (!*name)
      return td_fail(error, TD_INVALID_ARGUMENT, "tensor %zu of the update has no name", i);
    self->places[i] = td_bundle_find_named(self->base, name, &place) ? place : SIZE_MAX;
    if (self->places[i] != SIZE_MAX) self->origins[place] = (td_tensor_origin){changes, i};
  }
  size_t count;
  const td_metadata *entries = td_bundle_metadata(changes, &count);
  for (size_t i = 0; i < count; i++) {
    td_tie tie;
    size_t index;
    if (find_tie(changes, entries[i], &tie, &index) &&
        td_bundle_find_named(self->base, tie.name, &place))
      self->origins[place] = (td_tensor_origin){changes, index};
  }
  return TD_OK;
}

// The names that are ties in the base, or are new.
static void place_others(struct merging *self) {
  for (size_t i = 0; i < self->changes->count; i++) {
    if (self->places[i] != SIZE_MAX) continue;
    const char *name = td_bundle_view(self->changes, i).name;
    size_t place;
    if (!td_bundle_find_tied(self->base, name, &place) ||
        (self->origins[place].bundle != self->base && self->origins[place].index != i)) {
      place = self->count++;
      self->names[place] = name;
    }
    self->origins[place] = (td_tensor_origin){self->changes, i};
    self->places[i] = place;
  }
}

// Whether the entry is a tie of the base whose name has got a tensor of its own.
static bool is_untied(const struct merging *self, td_metadata entry) {
  td_tie tie;
  size_t place;
  size_t index;
  return find_tie(self->base, entry, &tie, &place) &&
         td_bundle_find_named(self->changes, tie.name, &index) && self->places[index] != place;
}

// Returns the number of ties among the entries that it has kept.
static size_t keep_old_metadata(struct merging *self) {
  size_t tie_count = 0;
  size_t count;
  const td_metadata *entries = td_bundle_metadata(self->base, &count);
  for (size_t i = 0; i < count; i++) {
    if (td_bundle_find_entry(self->changes, "", entries[i].key) || is_untied(self, entries[i]))
      continue;
    self->metadata[self->metadata_count++] = entries[i];
    tie_count += td_tie_parse(entries[i], &(td_tie){0});
  }
  return tie_count;
}

// A tie of the update must name its tensor as the result does. It keeps the place that it had in
// the base, or else goes to the end.
static td_code add_new_metadata(struct merging *self, size_t name_count, td_error *error) {
  size_t count;
  const td_metadata *entries = td_bundle_metadata(self->changes, &count);
  for (size_t i = 0; i < count; i++) {
    td_metadata entry = entries[i];
    td_tie tie;
    size_t index;
    if (find_tie(self->changes, entry, &tie, &index)) {
      if (td_bundle_find_named(self->base, tie.name, &(size_t){0})) continue;
      const td_metadata *old = td_bundle_find_entry(self->base, "", entry.key);
      if (!old || !td_tie_parse(*old, &tie)) tie.place = (uint32_t)name_count;
      name_count++;
      tie.tensor = self->names[self->places[index]];
      TD_TRY(td_tie_format(tie, self->arena, &entry, error));
    }
    self->metadata[self->metadata_count++] = entry;
  }
  return TD_OK;
}

td_code td_merge_plan(const td_bundle *base, const td_bundle *changes, td_arena *arena,
                      td_bundle_parts *out_parts, const td_tensor_origin **out_origins,
                      td_error *error) {
  size_t most = base->count + changes->count;
  struct merging self = {.base = base, .changes = changes, .arena = arena};
  self.names = td_arena_allocate(arena, most, sizeof *self.names, error);
  self.origins = td_arena_allocate(arena, most, sizeof *self.origins, error);
  self.places = td_arena_allocate(arena, changes->count, sizeof *self.places, error);
  self.metadata = td_arena_allocate(arena, base->metadata_count + changes->metadata_count,
                                    sizeof *self.metadata, error);
  if (!self.names || !self.origins || !self.places || !self.metadata) return TD_RESOURCE_EXHAUSTED;
  for (; self.count < base->count; self.count++) {
    self.names[self.count] = td_bundle_view(base, self.count).name;
    self.origins[self.count] = (td_tensor_origin){base, self.count};
  }
  TD_TRY(replace_named(&self, error));
  place_others(&self);
  TD_TRY(add_new_metadata(&self, self.count + keep_old_metadata(&self), error));
  *out_parts = (td_bundle_parts){.name = td_bundle_name(base),
                                 .tensor_names = self.names,
                                 .count = self.count,
                                 .metadata = self.metadata,
                                 .metadata_count = self.metadata_count};
  *out_origins = self.origins;
  return TD_OK;
}
