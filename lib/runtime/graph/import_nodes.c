// Resolves each imported node by itself: its op, its attributes and its dtypes.
#include "base/text.h"
#include "runtime/graph/callees.h"
#include "runtime/graph/import.h"
#include "runtime/graph/library.h"
#include "runtime/graph/registry.h"

struct op_search {
  td_import *import;
  td_name_set functions; // A td_library_entry for each of the GraphDef's functions.
  td_name_set missing;
};

static td_code index_functions(struct op_search *search) {
  td_import *self = search->import;
  for (size_t i = 0; i < self->def.function_count; i++) {
    const td_op_def *signature = &self->def.functions[i].signature;
    if (td_registry_find_op(self->graph->registry, signature->name))
      return td_fail(self->error, TD_INVALID_ARGUMENT, "function %s has the name of an op",
                     td_quote(signature->name).text);
    td_name_entry *entry = td_name_set_add(&search->functions, td_plain_id(signature->name),
                                           &self->arena, self->error);
    if (!entry) return TD_RESOURCE_EXHAUSTED;
    td_library_entry function = {.def = self->def.functions[i]};
    entry->value = td_arena_copy(&self->arena, &function, sizeof function, self->error);
    if (!entry->value) return TD_RESOURCE_EXHAUSTED;
  }
  return TD_OK;
}

static td_code find_function(void *search, const char *name, const td_library_entry **out_function,
                             td_error *error) {
  (void)error;
  *out_function = td_name_set_value(&((struct op_search *)search)->functions, td_plain_id(name));
  return TD_OK;
}

// Returns NULL if there is no op or function of that name.
static const td_op_def *look_up(const struct op_search *search, const char *name) {
  const td_graph *graph = search->import->graph;
  const td_op_def *op = td_registry_find_op(graph->registry, name);
  if (op) return op;
  const td_library_entry *function = td_library_find(graph->library, name);
  if (!function) function = td_name_set_value(&search->functions, td_plain_id(name));
  return function ? &function->def.signature : NULL;
}

// A missing op is only recorded here, so that the failure can list all of them.
static td_code note_missing(struct op_search *search, const td_function_def *body) {
  td_import *self = search->import;
  for (size_t i = 0; i < body->node_count; i++) {
    const td_node_def *node = &body->nodes[i];
    if (!*node->op)
      return td_fail(self->error, TD_INVALID_ARGUMENT, "node %s has no op",
                     td_quote(node->name).text);
    if (!look_up(search, node->op) &&
        !td_name_set_add(&search->missing, td_plain_id(node->op), &self->arena, self->error))
      return TD_RESOURCE_EXHAUSTED;
  }
  return TD_OK;
}

static td_code note_missing_in_whole(struct op_search *search) {
  const td_graph_def *def = &search->import->def;
  TD_TRY(
      note_missing(search, &(td_function_def){.nodes = def->nodes, .node_count = def->node_count}));
  for (size_t i = 0; i < def->function_count; i++)
    TD_TRY(note_missing(search, &def->functions[i]));
  return TD_OK;
}

// A part has only the functions that its nodes call.
static td_code note_missing_in_part(struct op_search *search) {
  td_import *self = search->import;
  td_node_def *nodes =
      td_arena_allocate(&self->arena, self->def.node_count, sizeof *nodes, self->error);
  if (!nodes) return TD_RESOURCE_EXHAUSTED;
  td_function_def part = {.nodes = nodes};
  for (size_t i = 0; i < self->def.node_count; i++)
    if (!self->nodes[i].is_outside) nodes[part.node_count++] = self->def.nodes[i];
  td_name_set callees = {0};
  TD_TRY(note_missing(search, &part));
  TD_TRY(td_find_callees(find_function, search, &part, &self->arena, &callees, self->error));
  for (td_name_entry *at = NULL; (at = td_name_set_next(&callees, at));)
    TD_TRY(note_missing(search, &((const td_library_entry *)at->value)->def));
  return TD_OK;
}

static td_code find_ops(td_import *self) {
  struct op_search search = {.import = self};
  TD_TRY(index_functions(&search));
  for (size_t i = 0; i < self->def.node_count; i++)
    self->nodes[i].vertex.op = look_up(&search, self->def.nodes[i].op);
  TD_TRY(self->part_inputs ? note_missing_in_part(&search) : note_missing_in_whole(&search));
  if (!td_name_set_next(&search.missing, NULL)) return TD_OK;
  return td_fail(self->error, TD_NOT_FOUND, "the graph needs ops that are not registered: %s",
                 td_name_set_list(&search.missing).text);
}

static td_code index_nodes(td_import *self) {
  self->nodes =
      td_arena_allocate(&self->arena, self->def.node_count, sizeof *self->nodes, self->error);
  if (!self->nodes) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < self->def.node_count; i++) {
    const td_node_def *def = &self->def.nodes[i];
    td_imported_node *imported = &self->nodes[i];
    *imported = (td_imported_node){
        .vertex = {.node = {.name = def->name, .op = def->op, .device = def->device},
                   .entry = {.id = td_plain_id(def->name), .value = imported},
                   .position = td_graph_size(self->graph) + i},
        .def = def};
    if (!td_is_node_name(td_span_of(def->name)))
      return td_fail(self->error, TD_INVALID_ARGUMENT,
                     "%s is no name for a node, which starts with a letter, a digit or a dot, and "
                     "may go on with _, - and /",
                     td_quote(def->name).text);
    if (td_name_set_insert(&self->names, &imported->vertex.entry))
      return td_fail(self->error, TD_INVALID_ARGUMENT, "the name of node %s is not unique",
                     td_quote(def->name).text);
  }
  return TD_OK;
}

// Attributes that the op does not declare are kept for a later export. The exception is
// _output_shapes, which a mapped input may make untrue.
static td_code resolve_attrs(td_import *self, td_imported_node *imported) {
  const td_op_def *op = imported->vertex.op;
  td_attrs given = imported->def->attrs;
  td_attrs attrs;
  TD_TRY(td_op_resolve_attrs(op, given, &self->arena, &attrs, self->error));
  td_attr *all = NULL;
  for (size_t i = 0; i < given.count; i++) {
    const char *name = given.items[i].name;
    if (td_op_find_attr(op, name) || strcmp(name, "_output_shapes") == 0) continue;
    if (!all) {
      all =
          td_arena_allocate(&self->arena, attrs.count + given.count - i, sizeof *all, self->error);
      if (!all) return TD_RESOURCE_EXHAUSTED;
      attrs.items = memcpy(all, attrs.items, attrs.count * sizeof *all);
    }
    all[attrs.count++] = given.items[i];
  }
  imported->vertex.node.attrs = attrs;
  return TD_OK;
}

static td_code resolve_node(td_import *self, td_imported_node *imported) {
  td_vertex *vertex = &imported->vertex;
  TD_TRY(resolve_attrs(self, imported));
  td_attrs declared = {vertex->node.attrs.items, vertex->op->attr_count};
  td_ports outputs;
  TD_TRY(td_op_ports(vertex->op->inputs, declared, &self->arena, &imported->inputs, self->error));
  TD_TRY(td_op_ports(vertex->op->outputs, declared, &self->arena, &outputs, self->error));
  vertex->node.output_types = outputs.types;
  vertex->node.output_count = outputs.count;
  vertex->output_starts = outputs.starts;
  return TD_OK;
}

// A node outside the part is resolved where that is possible, only for the dtypes of its outputs.
static td_code try_to_resolve(td_import *self, td_imported_node *imported) {
  td_code code = imported->vertex.op ? resolve_node(self, imported) : TD_OK;
  if (code != TD_INVALID_ARGUMENT) return code;
  imported->vertex.op = NULL;
  return TD_OK;
}

td_code td_import_nodes(td_import *self) {
  TD_TRY(index_nodes(self));
  if (self->part_inputs) TD_TRY(td_import_mark_part(self));
  TD_TRY(find_ops(self));
  for (td_imported_node *node = self->nodes; node < self->nodes + self->def.node_count; node++) {
    td_code code = node->is_outside ? try_to_resolve(self, node) : resolve_node(self, node);
    if (code) return td_wrap(self->error, code, "node %s", td_quote(node->def->name).text);
  }
  return self->part_inputs ? td_import_infer_inputs(self) : TD_OK;
}
