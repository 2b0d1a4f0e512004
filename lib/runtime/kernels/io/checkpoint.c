// The ops that save and restore tensors: in TensorFlow's checkpoint files or, through bridge.c, in
// the store.
#include "runtime/executor/environment.h"
#include "runtime/kernels/builtins.h"
#include "runtime/kernels/io/save_restore.h"
#include "runtime/kernels/support/items.h"
#include "tensor/view.h"

enum { PREFIX, NAMES, SLICES, FIRST_TENSOR }; // The inputs of SaveV2 and RestoreV2.
enum { PARTS, TARGET };                       // The inputs of MergeV2Checkpoints.

#define FILE_SCHEME "file://"
#define ELSEWHERE "or have TensorFlow do the file work, with experimental_io_device"

static td_span span_of(td_string string) {
  return (td_span){string.data, string.size};
}

td_code td_save_restore_text(td_save_restore *op, td_span text, const char *what,
                             const char **out_text) {
  if (memchr(text.data, 0, text.size))
    return td_kernel_refuse(op->context, "the %s %s has a NUL in it", what,
                            td_quote_span(text).text);
  *out_text = td_arena_copy(&op->arena, text.data, text.size, op->error);
  return *out_text ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

td_code td_save_restore_set_output(td_save_restore *op, size_t index, td_code code,
                                   td_tensor *tensor) {
  if (code) return td_wrap(op->error, code, "tensor %s", td_quote_span(op->items[index].name).text);
  code = td_kernel_set_output(op->context, index, tensor);
  td_tensor_release(tensor);
  return code;
}

// Inputs

static td_code read_strings(td_save_restore *self, size_t input, const char *name, size_t count,
                            const td_string **out_strings) {
  td_view view = td_kernel_input(self->context, input);
  if (view.rank != 1 || td_view_count(&view) != count)
    return td_kernel_refuse(self->context, "%s must have shape [%zu], not %s", name, count,
                            td_view_shape_text(&view).text);
  return td_kernel_items(self->context, &view, (const void **)out_strings);
}

static td_code read_prefix(td_save_restore *self, size_t input) {
  td_view view = td_kernel_input(self->context, input);
  if (td_view_count(&view) != 1)
    return td_kernel_refuse(self->context, "the prefix must be one string, but has shape %s",
                            td_view_shape_text(&view).text);
  td_string prefix;
  TD_TRY(td_strings_unpack(&view, &prefix, self->error));
  return td_save_restore_text(self, span_of(prefix), "prefix", &self->prefix);
}

static td_code read_items(td_save_restore *self, size_t count) {
  const td_string *names;
  const td_string *slices;
  TD_TRY(read_prefix(self, PREFIX));
  TD_TRY(read_strings(self, NAMES, "tensor_names", count, &names));
  TD_TRY(read_strings(self, SLICES, "shape_and_slices", count, &slices));
  self->items = td_arena_allocate(&self->arena, count, sizeof *self->items, self->error);
  if (!self->items) return TD_RESOURCE_EXHAUSTED;
  for (; self->count < count; self->count++) {
    td_saved *item = &self->items[self->count];
    *item = (td_saved){.name = span_of(names[self->count])};
    td_span slice = span_of(slices[self->count]);
    if (slice.size > 0) TD_TRY(td_region_parse(slice, &self->arena, &item->region, self->error));
  }
  return TD_OK;
}

static td_code take_tensor(td_save_restore *self, size_t index) {
  td_saved *item = &self->items[index];
  item->tensor = td_kernel_input_tensor(self->context, FIRST_TENSOR + index);
  td_view view = td_tensor_view(item->tensor);
  if (!item->region.ranges) item->region = td_region_whole(&view);
  int64_t dims[TD_MAX_RANK];
  td_view layout = td_region_layout(&item->region, view.dtype, dims);
  if (td_view_same_shape(&view, &layout)) return TD_OK;
  return td_kernel_refuse(self->context, "tensor %s has shape %s, but its slice is %s",
                          td_quote_span(item->name).text, td_view_shape_text(&view).text,
                          td_region_text(&item->region).text);
}

// Files

static bool has_scheme(const char *text) {
  size_t size = strcspn(text, ":/");
  return size > 0 && td_starts_with(text + size, "://");
}

static td_code locate(td_save_restore *self, const char *text, td_prefix *out_prefix) {
  // TensorFlow ignores the URL's host.
  if (td_starts_with(text, FILE_SCHEME)) text = strchrnul(text + strlen(FILE_SCHEME), '/');
  *out_prefix = (td_prefix){td_kernel_environment(self->context)->checkpoint_dir, text};
  if (td_starts_with(text, TD_BRIDGE_SCHEME))
    return td_fail(self->error, TD_UNIMPLEMENTED,
                   "bundles cannot be merged; publish all the tensors with one SaveV2");
  if (has_scheme(text))
    return td_fail(self->error, TD_UNIMPLEMENTED,
                   "tensord keeps checkpoints only in its own file system; use a path, " ELSEWHERE);
  if (out_prefix->root) return TD_OK;
  return td_fail(self->error, TD_FAILED_PRECONDITION,
                 "tensord has no folder for checkpoints; start it with --checkpoint-dir (and use "
                 "no token that has prefixes), " ELSEWHERE);
}

static td_code save(td_save_restore *self) {
  TD_TRY(read_items(self, td_kernel_input_count(self->context) - FIRST_TENSOR));
  for (size_t i = 0; i < self->count; i++)
    TD_TRY(take_tensor(self, i));
  if (td_starts_with(self->prefix, TD_BRIDGE_SCHEME)) return td_bridge_save(self);
  td_prefix prefix;
  TD_TRY(locate(self, self->prefix, &prefix));
  return td_checkpoint_write(prefix, self->items, self->count, &self->work, self->error);
}

static td_code restore_from(td_save_restore *self, td_checkpoint *checkpoint) {
  for (size_t i = 0; i < self->count; i++) {
    const td_saved *item = &self->items[i];
    td_tensor *tensor = NULL;
    td_code code =
        td_checkpoint_load(checkpoint, item->name, td_kernel_output_dtype(self->context, i),
                           item->region.ranges ? &item->region : NULL, &tensor, self->error);
    TD_TRY(td_save_restore_set_output(self, i, code, tensor));
  }
  return TD_OK;
}

static td_code restore_once(td_save_restore *self, td_prefix prefix) {
  td_checkpoint *checkpoint;
  TD_TRY(td_checkpoint_open(prefix, &self->work, &checkpoint, self->error));
  td_code code = restore_from(self, checkpoint);
  td_checkpoint_close(checkpoint);
  return code;
}

static td_code restore(td_save_restore *self) {
  TD_TRY(read_items(self, td_kernel_output_count(self->context)));
  if (td_starts_with(self->prefix, TD_BRIDGE_SCHEME)) return td_bridge_restore(self);
  td_prefix prefix;
  TD_TRY(locate(self, self->prefix, &prefix));
  td_code code;
  do
    code = restore_once(self, prefix);
  while (code == TD_ABORTED); // A save has replaced the checkpoint.
  return code;
}

static td_code read_parts(td_save_restore *self, td_merge *merge) {
  td_view view = td_kernel_input(self->context, PARTS);
  const td_string *strings;
  merge->count = td_view_count(&view);
  TD_TRY(read_strings(self, PARTS, "checkpoint_prefixes", merge->count, &strings));
  const char **paths = td_arena_allocate(&self->arena, merge->count, sizeof *paths, self->error);
  if (!paths) return TD_RESOURCE_EXHAUSTED;
  merge->parts = paths;
  for (size_t i = 0; i < merge->count; i++) {
    td_prefix prefix;
    TD_TRY(td_save_restore_text(self, span_of(strings[i]), "prefix", &paths[i]));
    TD_TRY(locate(self, paths[i], &prefix));
    paths[i] = prefix.path;
  }
  return TD_OK;
}

static td_code merge(td_save_restore *self) {
  td_merge plan = {.allows_missing = td_kernel_value(self->context, "allow_missing_files").boolean,
                   .removes_folders = td_kernel_value(self->context, "delete_old_dirs").boolean};
  TD_TRY(read_prefix(self, TARGET));
  TD_TRY(locate(self, self->prefix, &plan.target));
  TD_TRY(read_parts(self, &plan));
  return td_checkpoint_merge(&plan, &self->work, self->error);
}

// Running

struct task {
  td_code (*run)(td_save_restore *op);
};

static bool is_cancelled(void *context) {
  return td_kernel_check_cancelled(context) != TD_OK;
}

static td_code run_task(void *task, td_kernel_context *context) {
  td_allocator *allocator = td_kernel_allocator(context);
  td_save_restore self = {context,
                          td_kernel_error(context),
                          {allocator, is_cancelled, context},
                          .arena.allocator = allocator};
  td_code code = ((const struct task *)task)->run(&self);
  if (code && self.prefix) td_error_prefix(self.error, "%s", td_quote(self.prefix).text);
  td_arena_fini(&self.arena);
  return code;
}

static td_code compute(void *task, td_kernel_context *context) {
  (void)task;
  return td_kernel_block(context, run_task);
}

#define BLOCKING(function)                                                                         \
  .compute = compute, .data = &(const struct task){function}, .is_stateful = true
#define WHAT "prefix: string; tensor_names: string; shape_and_slices: string"

const td_builtin td_checkpoint_ops[] = {
    {"SaveV2", WHAT "; tensors: dtypes", NULL, "dtypes: list(type) >= 1", BLOCKING(save)},
    {"RestoreV2", WHAT, "tensors: dtypes", "dtypes: list(type) >= 1", BLOCKING(restore)},
    {"MergeV2Checkpoints", "checkpoint_prefixes: string; destination_prefix: string", NULL,
     "delete_old_dirs: bool = true; allow_missing_files: bool = false", BLOCKING(merge)},
    {0},
};
