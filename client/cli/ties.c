#include "client/cli/ties.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/numbers.h"
#include "tensor/ties.h"
#include "tensor/view.h"

// A tie, with the indexes of the tensors that have its two names; SIZE_MAX where none has.
struct found_tie {
  td_tie tie;
  size_t named;
  size_t tensor;
};

static size_t index_of(const json_t *indexes, const char *name) {
  const json_t *index = json_object_get(indexes, name);
  return index ? (size_t)json_integer_value(index) : SIZE_MAX;
}

// Gives the ties whose tensor is there.
static td_code find_ties(const td_contents *contents, td_arena *arena, struct found_tie **out_ties,
                         size_t *out_count, td_error *error) {
  *out_count = 0;
  *out_ties = td_arena_allocate(arena, contents->metadata_count, sizeof **out_ties, error);
  if (!*out_ties) return TD_RESOURCE_EXHAUSTED;
  json_t *indexes = NULL;
  for (size_t i = 0; i < contents->metadata_count; i++) {
    td_tie tie;
    if (!td_tie_parse(contents->metadata[i], &tie)) continue;
    if (!indexes) {
      indexes = json_object();
      for (size_t k = 0; k < contents->count; k++)
        json_object_set_new_nocheck(indexes, contents->tensors[k].name,
                                    json_integer((json_int_t)k));
    }
    struct found_tie found = {tie, index_of(indexes, tie.name), index_of(indexes, tie.tensor)};
    if (found.tensor != SIZE_MAX) (*out_ties)[(*out_count)++] = found;
  }
  json_decref(indexes);
  return TD_OK;
}

// Writing

struct td_untied {
  bool is_repeat;
  const td_extent *copy; // Where the data is kept or found, unless its `input` is NULL.
};

static int compare_places(const void *left, const void *right) {
  const td_tie *a = &((const struct found_tie *)left)->tie;
  const td_tie *b = &((const struct found_tie *)right)->tie;
  return a->place != b->place ? (a->place < b->place ? -1 : 1) : strcmp(a->name, b->name);
}

// A tie goes to its place, but never ahead of its tensor, whose data has to come first.
static td_code interleave(td_untying *self, const td_contents *stored, const struct found_tie *ties,
                          size_t tie_count, td_arena *arena, td_error *error) {
  size_t count = stored->count + tie_count;
  td_view *views = td_arena_allocate(arena, count, sizeof *views, error);
  td_extent *copies = td_arena_allocate(arena, stored->count, sizeof *copies, error);
  self->places = td_arena_allocate(arena, count, sizeof *self->places, error);
  if (!views || !copies || !self->places) return TD_RESOURCE_EXHAUSTED;
  memset(copies, 0, stored->count * sizeof *copies);
  for (size_t place = 0, next = 0, next_tie = 0; place < count; place++) {
    const struct found_tie *tie = next_tie < tie_count ? &ties[next_tie] : NULL;
    bool is_repeat =
        tie && tie->tensor < next && (tie->tie.place <= place || next == stored->count);
    size_t index = is_repeat ? ties[next_tie++].tensor : next++;
    views[place] = stored->tensors[index];
    self->places[place] = (struct td_untied){is_repeat, &copies[index]};
    if (!is_repeat) continue;
    views[place].name = tie->tie.name;
    if (!copies[index].input)
      TD_TRY(td_scratch_extend(&self->scratch, views[place].size, &copies[index], error));
  }
  self->contents.tensors = views;
  self->contents.count = count;
  return TD_OK;
}

td_code td_untying_init(td_untying *untying, const td_contents *stored, td_pull *pull,
                        void *pull_context, td_arena *arena, td_error *error) {
  *untying = (td_untying){.contents = *stored, .pull = pull, .pull_context = pull_context};
  struct found_tie *ties;
  size_t found;
  TD_TRY(find_ties(stored, arena, &ties, &found, error));
  size_t count = 0;
  for (size_t i = 0; i < found; i++) {
    if (ties[i].named == SIZE_MAX) ties[count++] = ties[i];
  }
  if (count == 0) return TD_OK;
  qsort(ties, count, sizeof *ties, compare_places);
  return interleave(untying, stored, ties, count, arena, error);
}

void td_untying_fini(td_untying *untying) {
  td_input_fini(&untying->scratch);
}

static td_code pull_within_tensor(td_untying *self, void *data, size_t size, td_error *error) {
  const struct td_untied *place = &self->places[self->index];
  const td_extent *copy = place->copy;
  uint64_t offset = copy->offset + self->offset;
  if (!place->is_repeat) TD_TRY(self->pull(self->pull_context, data, size, error));
  if (!copy->input) return TD_OK;
  td_code code = place->is_repeat ? td_input_read(copy->input, offset, data, size, error)
                                  : td_write_fully(copy->input->fd, offset, data, size, error);
  return code ? td_wrap(error, code, "a scratch file in $TMPDIR or /var/tmp") : TD_OK;
}

td_code td_untying_pull(void *untying, void *data, size_t size, td_error *error) {
  td_untying *self = untying;
  if (!self->places) return self->pull(self->pull_context, data, size, error);
  for (size_t done = 0, piece; done < size; done += piece, self->offset += piece) {
    for (; self->offset == self->contents.tensors[self->index].size; self->index++)
      self->offset = 0;
    piece = td_min(size - done, self->contents.tensors[self->index].size - self->offset);
    TD_TRY(pull_within_tensor(self, (char *)data + done, piece, error));
  }
  return TD_OK;
}

// Reading

static td_code compare_tensors(td_files *files, size_t a, size_t b, bool *out_is_same,
                               td_error *error) {
  const td_view *tensors = td_files_contents(files).tensors;
  *out_is_same = td_view_same_layout(&tensors[a], &tensors[b]);
  uint8_t pieces[2][64 << 10];
  for (uint64_t done = 0, size; *out_is_same && done < tensors[a].size; done += size) {
    size = td_min(tensors[a].size - done, sizeof pieces[0]);
    TD_TRY(td_files_read(files, a, done, pieces[0], size, error));
    TD_TRY(td_files_read(files, b, done, pieces[1], size, error));
    *out_is_same = memcmp(pieces[0], pieces[1], size) == 0;
  }
  return TD_OK;
}

// A tensor that another is tied to must stay, even if the metadata ties it to a third.
td_code td_files_restore_ties(td_files *files, td_error *error) {
  td_contents contents = td_files_contents(files);
  struct found_tie *ties;
  size_t count;
  TD_TRY(find_ties(&contents, &files->arena, &ties, &count, error));
  if (count == 0) return TD_OK;
  bool *is_needed = td_arena_allocate(&files->arena, 2 * contents.count, sizeof(bool), error);
  if (!is_needed) return TD_RESOURCE_EXHAUSTED;
  bool *is_repeat = is_needed + contents.count;
  memset(is_needed, 0, 2 * contents.count * sizeof(bool));
  for (size_t i = 0; i < count; i++)
    is_needed[ties[i].tensor] = true;
  for (const struct found_tie *tie = ties; tie < ties + count; tie++) {
    if (tie->named == SIZE_MAX || is_needed[tie->named]) continue;
    TD_TRY(td_files_make_seekable(files, error));
    TD_TRY(compare_tensors(files, tie->named, tie->tensor, &is_repeat[tie->named], error));
  }
  td_files_drop_tensors(files, is_repeat);
  return TD_OK;
}
