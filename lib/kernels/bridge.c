// SaveV2 and RestoreV2 on a bundle of the store: tensord://NAME?OPTION=VALUE&OPTION=VALUE.
#include "graph/bridge.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/units.h"
#include "format/assemble.h"
#include "graph/environment.h"
#include "kernels/keeping.h"
#include "tensor/dtype.h"
#include "tensor/names.h"

#define VERSION_KEY "tensord.version"

// What tf.train.Checkpoint adds to a prefix. Its merge would fail, and leave the part behind.
#define CHECKPOINT_PART "_temp/part-0"

static td_code parse_option(const char *key, const char *value, bool is_saving,
                            td_publication *target, td_error *error) {
  if (value && strcmp(key, "if_version") == 0)
    return td_parse_count(value, 1, UINT64_MAX, &target->if_version, error);
  if (!is_saving) return td_fail(error, TD_INVALID_ARGUMENT, "a read takes only if_version=N");
  if (value && strcmp(key, "ttl") == 0) {
    TD_TRY(td_parse_duration(value, &target->ttl_ms, error));
    return target->ttl_ms ? TD_OK : td_fail(error, TD_INVALID_ARGUMENT, "it must be at least 1ms");
  }
  if (value && strcmp(key, "device") == 0)
    target->device = value;
  else if (!value && strcmp(key, "if_absent") == 0)
    target->if_absent = true;
  else
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a write takes device=DEVICE, ttl=TIME, if_version=N and if_absent");
  return TD_OK;
}

// The options follow the last question mark, so a name that has one needs another after it.
static td_code parse_prefix(td_keeping *self, bool is_saving, td_publication *out_target) {
  const char *rest = self->prefix + strlen(TD_BRIDGE_SCHEME);
  char *name = td_arena_copy(&self->arena, rest, strlen(rest), self->error);
  if (!name) return TD_RESOURCE_EXHAUSTED;
  *out_target = (td_publication){.parts.name = name};
  char *options = strrchr(name, '?');
  if (options) *options++ = '\0';
  while (!td_is_empty(options)) {
    char *value = strsep(&options, "&");
    const char *key = strsep(&value, "=");
    td_code code = parse_option(key, value, is_saving, out_target, self->error);
    if (code) return td_wrap(self->error, code, "option %s", td_quote(key).text);
  }
  if (out_target->if_absent && out_target->if_version)
    return td_kernel_refuse(self->context, "a bundle cannot be both absent and at a version");
  return td_check_bundle_name(name, self->error);
}

static td_code find_bridge(td_keeping *self, td_bridge **out_bridge) {
  *out_bridge = td_kernel_environment(self->context)->bridge;
  if (*out_bridge) return TD_OK;
  return td_fail(self->error, TD_FAILED_PRECONDITION, "only the daemon's runs can reach bundles");
}

// Publishing

struct publishing {
  td_keeping *keeping;
  td_tensor **tensors; // One for each item, but NULL for a later slice of the same tensor.
  const char **names;
  const td_saved **slices;
  td_region *regions;
};

static td_code load_slice(void *slices, size_t piece, td_tensor **out_tensor, td_error *error) {
  (void)error;
  *out_tensor = td_tensor_retain(((const td_saved **)slices)[piece]->tensor);
  return TD_OK;
}

static td_code read_slice(void *slices, size_t piece, uint64_t offset, void *data, size_t size,
                          td_error *error) {
  (void)error;
  td_view view = td_tensor_view(((const td_saved **)slices)[piece]->tensor);
  if (size > 0) memcpy(data, (const char *)view.data + offset, size);
  return TD_OK;
}

// Makes a whole tensor of the first slices, which have one name, and counts them.
static td_code join_slices(struct publishing *self, const td_saved **slices, size_t *count) {
  td_keeping *keeping = self->keeping;
  const td_saved *first = slices[0];
  td_pieces pieces = {
      td_tensor_view(first->tensor).dtype, self->regions, 0, slices, load_slice, read_slice};
  for (; pieces.count < *count && td_span_equals(slices[pieces.count]->name, first->name);) {
    const td_saved *slice = slices[pieces.count];
    if (td_tensor_view(slice->tensor).dtype != pieces.dtype ||
        !td_regions_are_akin(&slice->region, &first->region))
      return td_kernel_refuse(keeping->context,
                              "its slices differ in their dtype or in the shape of the whole");
    self->regions[pieces.count++] = slice->region;
  }
  *count = pieces.count;
  td_tensor *tensor;
  TD_TRY(td_pieces_assemble(&pieces, &(td_region){first->region.rank, first->region.dims, NULL},
                            &keeping->effort, &tensor, keeping->error));
  self->tensors[first - keeping->items] = tensor;
  return TD_OK;
}

static int compare_slices(const void *a, const void *b) {
  const td_saved *first = *(const td_saved *const *)a;
  const td_saved *second = *(const td_saved *const *)b;
  int order = td_span_compare(first->name, second->name);
  return order ? order : (first > second) - (first < second);
}

static td_code make_tensors(struct publishing *self) {
  td_keeping *keeping = self->keeping;
  size_t slice_count = 0;
  for (size_t i = 0; i < keeping->count; i++) {
    const td_saved *item = &keeping->items[i];
    TD_TRY(td_keeping_text(keeping, item->name, "name", &self->names[i]));
    if (td_region_is_whole(&item->region))
      self->tensors[i] = td_tensor_retain(item->tensor);
    else
      self->slices[slice_count++] = item;
  }
  qsort(self->slices, slice_count, sizeof(td_saved *), compare_slices);
  for (size_t i = 0, count; i < slice_count; i += count) {
    count = slice_count - i;
    td_code code = join_slices(self, &self->slices[i], &count);
    if (code)
      return td_wrap(keeping->error, code, "tensor %s must be whole in a bundle",
                     td_quote_span(self->slices[i]->name).text);
  }
  return TD_OK;
}

static td_code publish(struct publishing *self, td_bridge *bridge, td_publication *target) {
  TD_TRY(make_tensors(self));
  for (size_t i = 0; i < self->keeping->count; i++) {
    td_tensor *tensor = self->tensors[i];
    if (!tensor) continue;
    self->tensors[i] = NULL;
    self->names[target->parts.count] = self->names[i];
    self->tensors[target->parts.count++] = tensor;
  }
  target->parts.tensors = self->tensors;
  target->parts.tensor_names = self->names;
  TD_TRY(td_kernel_check_cancelled(self->keeping->context));
  td_code code = bridge->publish(bridge, target, self->keeping->error);
  return code == TD_ABORTED ? TD_FAILED_PRECONDITION : code; // TensorFlow would think us lost.
}

td_code td_bridge_save(td_keeping *keeping) {
  td_kernel_context *context = keeping->context;
  size_t count = keeping->count;
  td_bridge *bridge;
  td_publication target;
  TD_TRY(find_bridge(keeping, &bridge));
  TD_TRY(parse_prefix(keeping, true, &target));
  if (strstr(target.parts.name, CHECKPOINT_PART))
    return td_fail(keeping->error, TD_UNIMPLEMENTED,
                   "tf.train.Checkpoint needs files; publish a bundle with tf.raw_ops.SaveV2");
  struct publishing self = {keeping, td_kernel_scratch(context, count, sizeof(td_tensor *)),
                            td_kernel_scratch(context, count, sizeof(char *)),
                            td_kernel_scratch(context, count, sizeof(td_saved *)),
                            td_kernel_scratch(context, count, sizeof(td_region))};
  if (!self.tensors || !self.names || !self.slices || !self.regions) return TD_RESOURCE_EXHAUSTED;
  memset(self.tensors, 0, count * sizeof(td_tensor *));
  td_code code = publish(&self, bridge, &target);
  for (size_t i = 0; i < count; i++)
    td_tensor_release(self.tensors[i]);
  return code;
}

// Reading

struct reading {
  td_keeping *keeping;
  td_bridge *bridge;
  uint64_t if_version;
  const td_bundle *bundle;
  size_t index; // Of the tensor that is being read.
};

static td_code load_stored(void *reading, size_t piece, td_tensor **out_tensor, td_error *error) {
  (void)piece;
  const struct reading *self = reading;
  return self->bridge->load(self->bundle, self->index, self->keeping->effort.allocator, out_tensor,
                            error);
}

static td_code read_stored(void *reading, size_t piece, uint64_t offset, void *data, size_t size,
                           td_error *error) {
  (void)piece;
  const struct reading *self = reading;
  return self->bridge->read(self->bundle, self->index, offset, data, size, error);
}

static td_code make_version(const struct reading *self, const td_saved *item, td_dtype dtype,
                            td_tensor **out_tensor) {
  const td_keeping *keeping = self->keeping;
  if (dtype != TD_INT64 || item->region.ranges)
    return td_kernel_refuse(keeping->context, "it is an int64 scalar");
  td_view view = {.dtype = TD_INT64, .data = &self->bundle->version, .size = sizeof(int64_t)};
  return td_tensor_create(keeping->effort.allocator, &view, out_tensor, keeping->error);
}

static td_code read_item(struct reading *self, const td_saved *item, td_dtype dtype,
                         td_tensor **out_tensor) {
  td_keeping *keeping = self->keeping;
  const char *key;
  TD_TRY(td_kernel_check_cancelled(keeping->context));
  TD_TRY(td_keeping_text(keeping, item->name, "name", &key));
  td_code code = td_bundle_find(self->bundle, key, &self->index, keeping->error);
  if (code)
    return strcmp(key, VERSION_KEY) == 0 ? make_version(self, item, dtype, out_tensor) : code;
  td_view view = td_bundle_view(self->bundle, self->index);
  TD_TRY(td_dtype_check(dtype, keeping->error));
  if (view.dtype != dtype)
    return td_kernel_refuse(keeping->context, "it is %s, not %s", td_dtype_name(view.dtype),
                            td_dtype_name(dtype));
  if (!item->region.ranges) return load_stored(self, 0, out_tensor, keeping->error);
  td_region whole = td_region_whole(&view);
  td_pieces pieces = {dtype, &whole, 1, self, load_stored, read_stored};
  return td_pieces_assemble(&pieces, &item->region, &keeping->effort, out_tensor, keeping->error);
}

static td_code read_items(void *reading, const td_bundle *bundle) {
  struct reading *self = reading;
  td_keeping *keeping = self->keeping;
  if (self->if_version && bundle->version != self->if_version)
    return td_fail(keeping->error, TD_FAILED_PRECONDITION, "it is at version %" PRIu64,
                   bundle->version);
  self->bundle = bundle;
  for (size_t i = 0; i < keeping->count; i++) {
    td_tensor *tensor = NULL;
    td_dtype dtype = td_kernel_output_dtype(keeping->context, i);
    td_code code = read_item(self, &keeping->items[i], dtype, &tensor);
    TD_TRY(td_keeping_give(keeping, i, code, tensor));
  }
  return TD_OK;
}

td_code td_bridge_restore(td_keeping *keeping) {
  struct reading self = {.keeping = keeping};
  td_publication target;
  TD_TRY(find_bridge(keeping, &self.bridge));
  TD_TRY(parse_prefix(keeping, false, &target));
  self.if_version = target.if_version;
  return self.bridge->fetch(self.bridge, target.parts.name, read_items, &self, keeping->error);
}
