// One import, and its steps in their order. None of them changes the graph: the new nodes are made
// whole in an arena, which the graph takes over only when nothing more can fail.
#ifndef TD_GRAPH_IMPORT_H
#define TD_GRAPH_IMPORT_H

#include "graph/def_read.h"
#include "graph/graph.h"

// A node of the GraphDef.
typedef struct td_newcomer {
  td_vertex vertex; // First, so that an edge's source leads back here.
  const td_node_def *def;
  td_ports inputs;
  bool is_skipped;
} td_newcomer;

typedef struct td_mapping {
  td_edge target;
  bool is_used;
} td_mapping;

typedef struct td_import {
  td_graph *graph;
  td_import_options options;
  td_graph_def def;
  bool sees_graph; // An input may name a node of the graph with no mapping.
  td_newcomer *newcomers;
  td_name_set names;    // The newcomers, as the GraphDef calls them.
  td_name_set mappings; // By their keys.
  td_edge *dependencies;
  td_arena arena;
  td_error *error;
} td_import;

// Returns NULL if the GraphDef has no node of that name.
static inline td_newcomer *td_import_find(const td_import *self, td_span name) {
  return td_name_set_value(&self->names, (td_tensor_id){name, 0});
}

// Fills `newcomers` and `names`, finds the ops, and settles attributes and dtypes.
TD_MUST_USE td_code td_import_nodes(td_import *self);

// Fills `mappings` and `dependencies`, and says which nodes are skipped.
TD_MUST_USE td_code td_import_mappings(td_import *self);

// Makes and checks the edges. Until the next step, a vertex has its name in the GraphDef.
TD_MUST_USE td_code td_import_edges(td_import *self);

// Gives the nodes their names in the graph.
TD_MUST_USE td_code td_import_names(td_import *self);

TD_MUST_USE td_code td_import_report(const td_import *self, td_import_results **out_results);

#endif
