#include "tensor/bundle.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/units.h"
#include "tensor/names.h"
#include "tensor/tensor.h"
#include "tensor/ties.h"

static const char *given_name(const td_bundle_parts *parts, size_t index) {
  return parts->tensor_names && parts->tensor_names[index] ? parts->tensor_names[index] : "";
}

static const char *name_at(const td_bundle *bundle, size_t index) {
  return (const char *)bundle + bundle->slots[index].name;
}

static const char *sorted_name_at(const td_bundle *bundle, size_t place) {
  return name_at(bundle, bundle->slots[place].sorted);
}

static td_metadata *entries_of(const td_bundle *bundle) {
  return (td_metadata *)(bundle->slots + bundle->count);
}

static uint32_t *entry_order_of(const td_bundle *bundle) {
  return (uint32_t *)(entries_of(bundle) + bundle->metadata_count);
}

// The limits on names and metadata keep the result well within 32 bits.
td_code td_bundle_measure(const td_bundle_parts *parts, size_t *out_size, td_error *error) {
  TD_TRY(td_check_bundle_name(parts->name, error));
  TD_TRY(td_check_tensor_count(parts->count, error));
  if (parts->metadata_count > 0)
    TD_TRY(td_check_metadata(parts->metadata, parts->metadata_count, error));
  size_t size = sizeof(td_bundle) + strlen(parts->name) + 1;
  for (size_t i = 0; i < parts->count; i++) {
    const char *name = given_name(parts, i);
    if (*name) TD_TRY(td_check_tensor_name(name, error));
    if (parts->tensors) TD_TRY(td_dtype_check(td_tensor_view(parts->tensors[i]).dtype, error));
    size += sizeof(td_bundle_slot) + (*name ? strlen(name) : 0) + 1;
  }
  for (size_t i = 0; i < parts->metadata_count; i++)
    size += sizeof(td_metadata) + sizeof(uint32_t) + strlen(parts->metadata[i].key) +
            strlen(parts->metadata[i].value) + 2;
  *out_size = size;
  return TD_OK;
}

static const char *add_text(char **end, const char *text) {
  const char *added = *end;
  if (*text) *end = stpcpy(*end, text);
  *(*end)++ = '\0';
  return added;
}

static int compare_keys(const void *a, const void *b, void *entries) {
  const td_metadata *metadata = entries;
  return strcmp(metadata[*(const uint32_t *)a].key, metadata[*(const uint32_t *)b].key);
}

static void fill(td_bundle *bundle, const td_bundle_parts *parts) {
  td_metadata *metadata = entries_of(bundle);
  uint32_t *order = entry_order_of(bundle);
  char *end = (char *)(order + parts->metadata_count);
  add_text(&end, parts->name);
  for (size_t i = 0; i < parts->count; i++) {
    const char *name = add_text(&end, given_name(parts, i));
    bundle->slots[i] =
        (td_bundle_slot){.name = (uint32_t)(name - (char *)bundle), .sorted = (uint32_t)i};
    if (parts->tensors) td_bundle_fill_slot(bundle, i, td_tensor_retain(parts->tensors[i]));
  }
  for (size_t i = 0; i < parts->metadata_count; i++) {
    metadata[i].key = add_text(&end, parts->metadata[i].key);
    metadata[i].value = add_text(&end, parts->metadata[i].value);
    order[i] = (uint32_t)i;
  }
  if (parts->metadata_count > 1)
    qsort_r(order, parts->metadata_count, sizeof *order, compare_keys, metadata);
}

static int compare_names(const void *a, const void *b, void *bundle) {
  return strcmp(name_at(bundle, *(const uint32_t *)a), name_at(bundle, *(const uint32_t *)b));
}

TD_NOINLINE static td_code sort_names(td_bundle *bundle, td_error *error) {
  uint32_t *order = td_allocate(bundle->allocator, bundle->count * sizeof *order, error);
  if (!order) return TD_RESOURCE_EXHAUSTED;
  for (uint32_t i = 0; i < bundle->count; i++)
    order[i] = i;
  qsort_r(order, bundle->count, sizeof *order, compare_names, bundle);
  for (size_t i = 0; i < bundle->count; i++)
    bundle->slots[i].sorted = order[i];
  td_deallocate(bundle->allocator, order, bundle->count * sizeof *order);

  for (size_t i = 1; i < bundle->count; i++) {
    const char *name = sorted_name_at(bundle, i);
    if (*name && strcmp(name, sorted_name_at(bundle, i - 1)) == 0)
      return td_fail(error, TD_INVALID_ARGUMENT, "two tensors are named %s", td_quote(name).text);
  }
  return TD_OK;
}

TD_FLATTEN td_code td_bundle_create(td_allocator *allocator, const td_bundle_parts *parts,
                                    td_bundle **out_bundle, td_error *error) {
  size_t size;
  TD_TRY(td_bundle_measure(parts, &size, error));
  td_bundle *bundle = td_allocate(allocator, size, error);
  if (!bundle) return TD_RESOURCE_EXHAUSTED;
  *bundle = (td_bundle){.references = 1,
                        .count = (uint32_t)parts->count,
                        .metadata_count = parts->metadata_count & 0xffffff,
                        .allocator = allocator,
                        .keep = 1};
  fill(bundle, parts);
  td_code code = parts->tensor_names && parts->count > 1 ? sort_names(bundle, error) : TD_OK;
  if (code)
    td_bundle_release(bundle);
  else
    *out_bundle = bundle;
  return code;
}

td_code td_bundle_create_like(td_allocator *allocator, const td_bundle *model, const char *name,
                              td_bundle **out_bundle, td_error *error) {
  const char **names = td_allocate(allocator, model->count * sizeof *names, error);
  if (!names) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < model->count; i++)
    names[i] = name_at(model, i);
  td_bundle_parts parts = {.name = name, .tensor_names = names, .count = model->count};
  parts.metadata = td_bundle_metadata(model, &parts.metadata_count);
  td_code code = td_bundle_create(allocator, &parts, out_bundle, error);
  if (code == TD_OK) {
    (*out_bundle)->expires = model->expires;
    (*out_bundle)->is_evictable = model->is_evictable;
  }
  td_deallocate(allocator, names, model->count * sizeof *names);
  return code;
}

void td_bundle_fill_slot(td_bundle *bundle, size_t index, td_tensor *tensor) {
  bundle->slots[index].tensor = tensor;
  bundle->size += td_tensor_view(tensor).size;
}

td_code td_bundle_describe_slot(td_bundle *bundle, size_t index, const td_view *layout,
                                td_error *error) {
  td_tensor *tensor;
  TD_TRY(td_tensor_adopt(bundle->allocator, layout, NULL, &tensor, error));
  td_bundle_fill_slot(bundle, index, tensor);
  return TD_OK;
}

td_bundle *td_bundle_retain(td_bundle *bundle) {
  if (bundle) atomic_fetch_add_explicit(&bundle->references, 1, memory_order_relaxed);
  return bundle;
}

// The allocation ends with its last text.
size_t td_bundle_allocated_size(const td_bundle *bundle) {
  size_t count;
  const td_metadata *metadata = td_bundle_metadata(bundle, &count);
  const char *last = count           ? metadata[count - 1].value
                     : bundle->count ? name_at(bundle, bundle->count - 1)
                                     : td_bundle_name(bundle);
  return (size_t)(last - (const char *)bundle) + (*last ? strlen(last) : 0) + 1;
}

void td_bundle_release(td_bundle *bundle) {
  if (!bundle || atomic_fetch_sub(&bundle->references, 1) > 1) return;
  for (size_t i = 0; i < bundle->count; i++)
    td_tensor_release(bundle->slots[i].tensor);
  if (bundle->storage) bundle->storage->release(bundle->storage);
  if (bundle->extras) td_deallocate(bundle->allocator, bundle->extras, sizeof(td_bundle_extras));
  td_deallocate(bundle->allocator, bundle, td_bundle_allocated_size(bundle));
}

td_bundle *td_bundle_move(td_bundle *bundle) {
  td_allocator *allocator = bundle->allocator;
  if (bundle->extras)
    bundle->extras = td_pool_move(allocator, bundle->extras, sizeof(td_bundle_extras));
  uintptr_t start = (uintptr_t)bundle;
  td_bundle *moved = td_pool_move(allocator, bundle, td_bundle_allocated_size(bundle));
  td_metadata *metadata = entries_of(moved);
  for (size_t i = 0; (uintptr_t)moved != start && i < moved->metadata_count; i++) {
    metadata[i].key = (char *)moved + ((uintptr_t)metadata[i].key - start);
    metadata[i].value = (char *)moved + ((uintptr_t)metadata[i].value - start);
  }
  return moved;
}

td_bundle_extras *td_bundle_extend(td_bundle *bundle, td_error *error) {
  if (bundle->extras) return bundle->extras;
  td_bundle_extras *made = td_allocate_zeroed(bundle->allocator, sizeof *made, error);
  if (made && !atomic_compare_exchange_strong(&bundle->extras, &(td_bundle_extras *){NULL}, made))
    td_deallocate(bundle->allocator, made, sizeof *made);
  return bundle->extras;
}

td_code td_bundle_set_origin_device(td_bundle *bundle, const char *name, td_error *error) {
  if (!*name && !bundle->extras) return TD_OK;
  td_bundle_extras *extras = td_bundle_extend(bundle, error);
  if (!extras) return TD_RESOURCE_EXHAUSTED;
  size_t length = 0;
  for (; *name && length + 1 < sizeof extras->origin_device; name++) {
    if (*name > ' ' && *name <= '~') extras->origin_device[length++] = *name;
  }
  extras->origin_device[length] = '\0';
  return TD_OK;
}

td_code td_bundle_set_supersedes(td_bundle *bundle, uint64_t version, td_error *error) {
  if (version == td_bundle_supersedes(bundle)) return TD_OK;
  td_bundle_extras *extras = td_bundle_extend(bundle, error);
  if (extras) extras->supersedes = version;
  return extras ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

const td_metadata *td_bundle_metadata(const td_bundle *bundle, size_t *out_count) {
  *out_count = bundle->metadata_count;
  return entries_of(bundle);
}

const char *td_bundle_name(const td_bundle *bundle) {
  return (const char *)(entry_order_of(bundle) + bundle->metadata_count);
}

td_span td_bundle_texts(const td_bundle *bundle) {
  const uint8_t *start = (const uint8_t *)td_bundle_name(bundle);
  return (td_span){start,
                   (size_t)((const uint8_t *)bundle + td_bundle_allocated_size(bundle) - start)};
}

uint64_t td_bundle_version(const td_bundle *bundle) {
  return bundle->version;
}

size_t td_bundle_count(const td_bundle *bundle) {
  return bundle->count;
}

td_view td_bundle_view(const td_bundle *bundle, size_t index) {
  td_view view = td_tensor_view(bundle->slots[index].tensor);
  view.name = name_at(bundle, index);
  return view;
}

bool td_bundle_find_named(const td_bundle *bundle, const char *name, size_t *out_index) {
  for (size_t low = 0, high = *name ? bundle->count : 0; low < high;) {
    size_t middle = (low + high) / 2;
    int order = strcmp(name, sorted_name_at(bundle, middle));
    if (order == 0) {
      *out_index = bundle->slots[middle].sorted;
      return true;
    }
    if (order < 0)
      high = middle;
    else
      low = middle + 1;
  }
  return false;
}

const td_metadata *td_bundle_find_entry(const td_bundle *bundle, const char *prefix,
                                        const char *rest) {
  size_t length = strlen(prefix);
  for (size_t low = 0, high = bundle->metadata_count; low < high;) {
    size_t middle = (low + high) / 2;
    const td_metadata *entry = &entries_of(bundle)[entry_order_of(bundle)[middle]];
    int order = strncmp(prefix, entry->key, length);
    if (order == 0) order = strcmp(rest, entry->key + length);
    if (order == 0) return entry;
    if (order < 0)
      high = middle;
    else
      low = middle + 1;
  }
  return NULL;
}

bool td_bundle_find_tied(const td_bundle *bundle, const char *name, size_t *out_index) {
  const td_metadata *entry = td_bundle_find_entry(bundle, TD_TIE_PREFIX, name);
  td_tie tie;
  return entry && td_tie_parse(*entry, &tie) && !td_bundle_find_named(bundle, name, &(size_t){0}) &&
         td_bundle_find_named(bundle, tie.tensor, out_index);
}

td_code td_bundle_find(const td_bundle *bundle, const char *key, size_t *out_index,
                       td_error *error) {
  if (td_bundle_find_named(bundle, key, out_index) || td_bundle_find_tied(bundle, key, out_index))
    return TD_OK;
  uint64_t index;
  if (td_parse_count(key, 0, UINT32_MAX, &index, NULL) || index >= bundle->count)
    return td_fail(error, TD_NOT_FOUND, "bundle %s has no tensor %s among its %u",
                   td_quote(td_bundle_name(bundle)).text, td_quote(key).text, bundle->count);
  *out_index = index;
  return TD_OK;
}
