// Importing only the part of a GraphDef that lies between given inputs and the returned tensors.
// The other nodes may have any op, dtype or attribute.
#include "base/text.h"
#include "runtime/graph/import.h"

// Marking

struct marking {
  td_import *import;
  td_name_set mapped;
  td_imported_node **pending;
  size_t pending_count;
};

// This follows the rules by which td_graph_to_function finds the nodes that it needs.
static void need(struct marking *self, const char *tensor) {
  td_tensor_id id = td_tensor_id_parse(tensor);
  td_imported_node *source = td_import_find(self->import, id.name);
  if (!source || !source->is_outside || td_name_set_find(&self->mapped, id)) return;
  if (id.index == TD_CONTROL_INDEX && td_starts_with(source->def->op, "Placeholder")) id.index = 0;
  if (td_name_set_find(&self->import->fed, id)) return;
  source->is_outside = source->is_skipped = false;
  self->pending[self->pending_count++] = source;
}

// A fed node stays in the graph, even if it is outside the part.
static td_code feed(td_import *self, const char *tensor) {
  td_tensor_id id = td_tensor_id_parse(tensor);
  td_imported_node *source = td_import_find(self, id.name);
  if (!source || id.index == TD_CONTROL_INDEX || id.index >= TD_MAX_NODE_TENSORS)
    return td_fail(self->error, TD_NOT_FOUND, "input %s: the graph has no such tensor",
                   td_quote(tensor).text);
  source->is_skipped = false;
  return td_name_set_add(&self->fed, id, &self->arena, self->error) ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

td_code td_import_mark_part(td_import *self) {
  struct marking marking = {.import = self};
  marking.pending = td_arena_allocate(&self->arena, self->def.node_count,
                                      sizeof(td_imported_node *), self->error);
  if (!marking.pending) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < self->def.node_count; i++)
    self->nodes[i].is_outside = self->nodes[i].is_skipped = true;
  for (size_t i = 0; i < self->part_inputs->count; i++)
    TD_TRY(feed(self, self->part_inputs->items[i]));
  for (size_t i = 0; i < self->options.input_map_count; i++) {
    td_tensor_id key = td_tensor_id_parse(self->options.input_map[i].key);
    if (!td_name_set_add(&marking.mapped, key, &self->arena, self->error))
      return TD_RESOURCE_EXHAUSTED;
  }
  for (size_t i = 0; i < self->options.return_tensors.count; i++)
    need(&marking, self->options.return_tensors.items[i]);
  while (marking.pending_count > 0) {
    const td_node_def *def = marking.pending[--marking.pending_count]->def;
    for (size_t i = 0; i < def->input_count; i++)
      need(&marking, def->inputs[i]);
  }
  return TD_OK;
}

// The dtypes of the inputs

// Returns the node of a fed tensor if that node could not be resolved, and otherwise NULL.
static td_graph_node *unresolved_source(const td_import *self, td_tensor_id id) {
  if (!td_name_set_find(&self->fed, id)) return NULL;
  td_vertex *vertex = &td_import_find(self, id.name)->vertex;
  return vertex->op ? NULL : &vertex->node;
}

// Gives each unresolved node as many outputs as its fed tensors need, without dtypes.
static td_code add_outputs(td_import *self) {
  for (td_name_entry *at = NULL; (at = td_name_set_next(&self->fed, at));) {
    td_graph_node *node = unresolved_source(self, at->id);
    if (node && (size_t)at->id.index >= node->output_count)
      node->output_count = (size_t)at->id.index + 1;
  }
  for (td_name_entry *at = NULL; (at = td_name_set_next(&self->fed, at));) {
    td_graph_node *node = unresolved_source(self, at->id);
    if (!node || node->output_types) continue;
    td_dtype *types =
        td_arena_allocate(&self->arena, node->output_count, sizeof *types, self->error);
    if (!types) return TD_RESOURCE_EXHAUSTED;
    node->output_types = memset(types, 0, node->output_count * sizeof *types);
  }
  return TD_OK;
}

td_code td_import_infer_inputs(td_import *self) {
  TD_TRY(add_outputs(self));
  for (const td_imported_node *reader = self->nodes; reader < self->nodes + self->def.node_count;
       reader++) {
    if (reader->is_outside) continue;
    for (size_t i = 0; i < reader->def->input_count && i < reader->inputs.count; i++) {
      td_tensor_id id = td_tensor_id_parse(reader->def->inputs[i]);
      td_graph_node *source = unresolved_source(self, id);
      if (source) ((td_dtype *)source->output_types)[id.index] = reader->inputs.types[i];
    }
  }
  for (td_name_entry *at = NULL; (at = td_name_set_next(&self->fed, at));) {
    const td_graph_node *node = unresolved_source(self, at->id);
    if (node && node->output_types[at->id.index] == TD_NO_DTYPE)
      return td_fail(self->error, TD_INVALID_ARGUMENT,
                     "the dtype of input %s is unknown: tensord does not understand that node, "
                     "whose op is %s, and no node that the outputs need reads it",
                     td_quote(node->name).text, td_quote(node->op).text);
  }
  return TD_OK;
}
