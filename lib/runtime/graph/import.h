// The state of one import, and its stages in order. No stage changes the graph: the new nodes are
// completed in an arena, which the graph takes over only when nothing more can fail.
#ifndef TD_RUNTIME_GRAPH_IMPORT_H
#define TD_RUNTIME_GRAPH_IMPORT_H

#include "runtime/graph/def_read.h"
#include "runtime/graph/graph.h"

// A node of the GraphDef.
typedef struct td_imported_node {
  td_vertex vertex; // Must come first, so that an edge's source can be cast to this struct.
  const td_node_def *def;
  td_ports inputs;
  bool is_skipped;
  // The node is outside the part that is imported. It is skipped, unless it gives one of the part's
  // inputs, and then its vertex has no edges. The vertex's `op` is NULL if it cannot be resolved.
  bool is_outside;
} td_imported_node;

typedef struct td_mapping {
  td_edge target;
  bool is_used;
} td_mapping;

typedef struct td_import {
  td_graph *graph;
  td_import_options options;
  td_graph_def def;
  bool sees_graph; // An input may name a node that is already in the graph, without a mapping.
  const td_names *part_inputs; // NULL unless only a part is imported.
  td_name_set fed;             // The same tensors, as a set.
  td_imported_node *nodes;
  td_name_set names;    // The imported nodes, by their names in the GraphDef.
  td_name_set mappings; // The td_mapping for each key of the input map.
  td_edge *dependencies;
  td_arena arena;
  td_error *error;
} td_import;

// Imports only the nodes that the `return_tensors` need if the tensors `inputs` are given. The
// graph is then fit only for td_graph_to_function with those inputs, since their nodes have no
// edges. The options must not have `skip_mapped_nodes` or `return_nodes`.
TD_MUST_USE td_code td_graph_import_part(td_graph *graph, td_span graph_def,
                                         const td_import_options *options, td_names inputs,
                                         td_import_results **out_results, td_error *error);

// Returns NULL if the GraphDef has no node of that name.
static inline td_imported_node *td_import_find(const td_import *self, td_span name) {
  return td_name_set_value(&self->names, (td_tensor_id){name, 0});
}

// Fills `nodes` and `names`, finds the ops, and resolves the attributes and dtypes.
TD_MUST_USE td_code td_import_nodes(td_import *self);

// Two steps of td_import_nodes, for a part. The first fills `fed` and marks the nodes outside. The
// second gives each fed tensor of an unresolved node the dtype that its readers take.
TD_MUST_USE td_code td_import_mark_part(td_import *self);
TD_MUST_USE td_code td_import_infer_inputs(td_import *self);

// Fills `mappings` and `dependencies`, and marks the nodes that are skipped.
TD_MUST_USE td_code td_import_mappings(td_import *self);

// Makes and checks the edges. Until td_import_names, each vertex has its name from the GraphDef.
TD_MUST_USE td_code td_import_edges(td_import *self);

// Gives the nodes their names in the graph.
TD_MUST_USE td_code td_import_names(td_import *self);

TD_MUST_USE td_code td_import_report(const td_import *self, td_import_results **out_results);

#endif
