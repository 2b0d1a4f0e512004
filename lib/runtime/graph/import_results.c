// What an import reports.
#include "base/text.h"
#include "runtime/graph/import.h"

// A report is allocated from its own `arena`.
struct report {
  td_import_results results;
  td_arena arena;
};

static td_code find_tensor(const td_import *self, const char *name, td_edge *out_edge) {
  td_tensor_id id = td_tensor_id_parse(name);
  const td_mapping *mapping = td_name_set_value(&self->mappings, id);
  const td_imported_node *imported = td_import_find(self, id.name);
  if (!mapping && !imported)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "the GraphDef has no such node");
  if (!mapping && imported->is_skipped)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "skip_mapped_nodes leaves its node out");
  *out_edge = mapping ? mapping->target : (td_edge){&imported->vertex, id.index};
  return td_edge_check(*out_edge, self->error);
}

static td_code report_tensors(const td_import *self, td_arena *arena, td_names *out_names) {
  td_names asked = self->options.return_tensors;
  const char **names = td_arena_allocate(arena, asked.count, sizeof *names, self->error);
  if (!names) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < asked.count; i++) {
    td_edge edge;
    td_code code = find_tensor(self, asked.items[i], &edge);
    if (code) return td_wrap(self->error, code, "return tensor %s", td_quote(asked.items[i]).text);
    names[i] = td_tensor_id_text(td_edge_id(edge), arena, self->error);
    if (!names[i]) return TD_RESOURCE_EXHAUSTED;
  }
  *out_names = (td_names){names, asked.count};
  return TD_OK;
}

static td_code report_nodes(const td_import *self, td_arena *arena, td_names *out_names) {
  td_names asked = self->options.return_nodes;
  const char **names = td_arena_allocate(arena, asked.count, sizeof *names, self->error);
  if (!names) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < asked.count; i++) {
    const td_imported_node *imported = td_import_find(self, td_span_of(asked.items[i]));
    if (!imported)
      return td_fail(self->error, TD_INVALID_ARGUMENT,
                     "return node %s: the GraphDef has no such node",
                     td_quote(asked.items[i]).text);
    names[i] = td_name_format(arena, self->error, "%s", imported->vertex.node.name);
    if (!names[i]) return TD_RESOURCE_EXHAUSTED;
  }
  *out_names = (td_names){names, asked.count};
  return TD_OK;
}

static bool is_missing_and_unused(const td_import *self, const td_name_entry *key) {
  if (((const td_mapping *)key->value)->is_used) return false;
  const td_imported_node *imported = td_import_find(self, key->id.name);
  if (!imported) return true;
  return imported->vertex.op && key->id.index >= (int64_t)imported->vertex.node.output_count;
}

static td_code report_keys(const td_import *self, td_arena *arena, td_names *out_names) {
  const char **names =
      td_arena_allocate(arena, self->options.input_map_count, sizeof *names, self->error);
  if (!names) return TD_RESOURCE_EXHAUSTED;
  size_t count = 0;
  for (td_name_entry *key = NULL; (key = td_name_set_next(&self->mappings, key));) {
    if (!is_missing_and_unused(self, key)) continue;
    names[count] = td_tensor_id_text(key->id, arena, self->error);
    if (!names[count++]) return TD_RESOURCE_EXHAUSTED;
  }
  *out_names = (td_names){names, count};
  return TD_OK;
}

td_code td_import_report(const td_import *self, td_import_results **out_results) {
  td_arena arena = {.allocator = self->graph->allocator};
  struct report *report = td_arena_allocate(&arena, 1, sizeof *report, self->error);
  if (!report) return TD_RESOURCE_EXHAUSTED;
  td_import_results *results = &report->results;
  td_code code = report_tensors(self, &arena, &results->return_tensors);
  if (code == TD_OK) code = report_nodes(self, &arena, &results->return_nodes);
  if (code == TD_OK) code = report_keys(self, &arena, &results->missing_unused_input_map_keys);
  report->arena = arena;
  if (code) td_arena_fini(&arena);
  *out_results = code ? NULL : results;
  return code;
}

void td_import_results_destroy(td_import_results *results) {
  if (!results) return;
  td_arena arena = ((struct report *)results)->arena;
  td_arena_fini(&arena);
}
