#include "runtime/graph/import.h"

#include "base/numbers.h"
#include "base/options.h"
#include "runtime/graph/builder.h"
#include "runtime/graph/def_fields.h"

// The library takes either all of the functions or none, so adding them is the last thing that can
// fail.
static td_code commit(td_import *self) {
  td_graph *graph = self->graph;
  td_graph_part *part = td_arena_allocate(&self->arena, 1, sizeof *part, self->error);
  if (!part) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(td_bytes_reserve(&graph->vertices, td_multiply(self->def.node_count, sizeof(td_vertex *)),
                          self->error));
  TD_TRY(td_library_add_all(graph->library, self->def.library.data, self->def.library.size,
                            self->error));
  for (size_t i = 0; i < self->def.node_count; i++) {
    if (self->nodes[i].is_skipped) continue;
    td_vertex *vertex = &self->nodes[i].vertex;
    vertex->position = td_graph_size(graph);
    vertex->entry = (td_name_entry){.id = td_plain_id(vertex->node.name), .value = vertex};
    td_name_set_insert(&graph->names, &vertex->entry);
    ((td_vertex **)graph->vertices.data)[vertex->position] = vertex;
    graph->vertices.size += sizeof(td_vertex *);
  }
  if (self->def.producer < graph->producer) graph->producer = self->def.producer;
  if (self->def.min_consumer > graph->min_consumer) graph->min_consumer = self->def.min_consumer;
  *part = (td_graph_part){graph->parts, self->arena};
  graph->parts = part;
  self->arena = (td_arena){0};
  return TD_OK;
}

static td_code run(td_import *self, td_import_results **out_results) {
  TD_TRY(td_import_nodes(self));
  TD_TRY(td_import_mappings(self));
  TD_TRY(td_import_edges(self));
  TD_TRY(td_import_names(self));
  td_import_results *results = NULL;
  td_code code = td_import_report(self, &results);
  if (code == TD_OK) code = commit(self);
  if (code == TD_OK && out_results)
    *out_results = results;
  else
    td_import_results_destroy(results);
  return code;
}

// A SavedModel starts with a version number in the field where a GraphDef has a node.
static bool is_saved_model(td_span message) {
  td_field first;
  return message.size > 0 && td_field_next(&message, 0, &first, NULL) == TD_OK &&
         td_field_is(&first, TD_GRAPH_NODE, TD_WIRE_VARINT) && first.value == 1 && message.size > 0;
}

static bool is_text(td_span message) {
  enum { SAMPLE_SIZE = 256 };
  for (size_t i = 0; i < td_min(message.size, SAMPLE_SIZE); i++)
    if (message.data[i] < ' ' && (message.data[i] < '\t' || message.data[i] > '\r')) return false;
  return true;
}

static td_code read_graph(td_import *self, td_span message) {
  if (is_saved_model(message))
    return td_fail(self->error, TD_INVALID_ARGUMENT,
                   "this is a SavedModel, not a GraphDef; freeze it first, with TensorFlow's "
                   "convert_variables_to_constants_v2");
  message.data = td_arena_copy(&self->arena, message.data, message.size, self->error);
  if (!message.data) return TD_RESOURCE_EXHAUSTED;
  td_code code = td_graph_def_read(message, &self->arena, &self->def, self->error);
  if (code == TD_INVALID_ARGUMENT && is_text(message))
    return td_fail(self->error, code,
                   "this is text, not a binary GraphDef; if it is a .pbtxt, save it again with "
                   "tf.io.write_graph(..., as_text=False)");
  if (code == TD_INVALID_ARGUMENT) return td_wrap(self->error, code, "this is no valid GraphDef");
  if (code == TD_OK && self->def.min_consumer > TD_GRAPH_DEF_VERSION)
    return td_fail(self->error, TD_INVALID_ARGUMENT,
                   "the GraphDef needs version %d of the format, but tensord reads version %d",
                   self->def.min_consumer, TD_GRAPH_DEF_VERSION);
  return code;
}

static td_code import(td_graph *graph, td_span graph_def, const td_import_options *options,
                      const td_names *part_inputs, td_import_results **out_results,
                      td_error *error) {
  if (out_results) *out_results = NULL;
  td_import self = {.graph = graph,
                    .part_inputs = part_inputs,
                    .arena.allocator = graph->allocator,
                    .error = error};
  TD_TRY(td_options_copy(options, &self.options, sizeof self.options, error));
  if (self.options.skip_mapped_nodes && self.options.return_nodes.count > 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "return_nodes cannot go with skip_mapped_nodes");
  td_code code = read_graph(&self, graph_def);
  if (code == TD_OK) code = run(&self, out_results);
  td_arena_fini(&self.arena);
  return code;
}

td_code td_graph_import(td_graph *graph, const void *graph_def, size_t size,
                        const td_import_options *options, td_import_results **out_results,
                        td_error *error) {
  return import(graph, (td_span){graph_def, size}, options, NULL, out_results, error);
}

td_code td_graph_import_part(td_graph *graph, td_span graph_def, const td_import_options *options,
                             td_names inputs, td_import_results **out_results, td_error *error) {
  return import(graph, graph_def, options, &inputs, out_results, error);
}

td_code td_graph_add_node(td_graph *graph, const td_function_node *node, td_error *error) {
  td_node_def def;
  td_import self = {.graph = graph,
                    .def = {.nodes = &def, .node_count = 1, .producer = TD_GRAPH_DEF_VERSION},
                    .sees_graph = true,
                    .arena.allocator = graph->allocator,
                    .error = error};
  td_code code = td_node_def_build(node, &self.arena, &def, error);
  if (code == TD_OK) code = run(&self, NULL);
  td_arena_fini(&self.arena);
  return code;
}
