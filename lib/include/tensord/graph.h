// TensorFlow graphs: importing GraphDefs into one, and cutting functions out of it to run.
//
// A tensor is named `node:index`, or `node` for its first. Arguments are borrowed for the call.
// Any number of threads may read a graph, but one that changes it must have it to itself.
// Whatever can fail can fail with TD_RESOURCE_EXHAUSTED.
#ifndef TENSORD_GRAPH_H
#define TENSORD_GRAPH_H

#include "tensord/builder.h"
#include "tensord/function.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct td_graph td_graph;

// Creates an empty graph. All that is made from it comes from the same allocator. The caller
// destroys the result.
TD_API TD_MUST_USE td_code td_graph_create(const td_registry *registry, td_allocator *allocator,
                                           td_graph **out_graph, td_error *error);

// Accepts NULL.
TD_API void td_graph_destroy(td_graph *graph);

// The functions that its nodes may call. It is borrowed from the graph, and may be added to.
TD_API td_library *td_graph_library(const td_graph *graph);

// It lasts as long as its graph.
typedef struct td_graph_node {
  const char *name;
  const char *op;
  const char *device; // Empty if it has none.
  td_attrs attrs;     // With the defaults filled in.
  const td_dtype *output_types;
  size_t output_count;
} td_graph_node;

// Gives each node in the order in which they were added, and NULL past the last.
TD_API const td_graph_node *td_graph_node_at(const td_graph *graph, size_t index);

// Returns NULL if there is none of that name.
TD_API const td_graph_node *td_graph_find_node(const td_graph *graph, const char *name);

// Adds a copy of one node, whose `arg` and `dep` name tensors and nodes of the graph. It fails as
// an import does. This one is a constant, to which an input map can then point:
//
//   {.ret = TD_NAMES("weights"), .op = "Const",
//    .attr = TD_ATTRS(TD_TYPE_ATTR("dtype", view.dtype), TD_TENSOR_ATTR("value", &view))}
TD_API TD_MUST_USE td_code td_graph_add_node(td_graph *graph, const td_function_node *node,
                                             td_error *error);

// After TensorFlow's ImportGraphDefOptions. Set `struct_size` to sizeof the struct.
typedef struct td_import_options {
  size_t struct_size;
  const char *prefix;   // Goes, with a `/`, ahead of each new node's name.
  bool uniquify_names;  // A name that is taken gets `_1`, `_2`... after it.
  bool uniquify_prefix; // So does a prefix that is taken.
  // An input that is the key, a tensor of the GraphDef, becomes the value, a tensor of the graph.
  // Both may instead be `^node`, for control inputs.
  const td_name_pair *input_map;
  size_t input_map_count;
  bool skip_mapped_nodes;        // Leaves out the nodes all of whose outputs are mapped.
  td_names control_dependencies; // Nodes of the graph, which run before any new node.
  td_names return_tensors;       // Of the GraphDef.
  td_names return_nodes;         // Of the GraphDef. Not together with `skip_mapped_nodes`.
} td_import_options;

// Every tensor here is `node:index`.
typedef struct td_import_results {
  td_names return_tensors; // What the graph calls each that was asked for.
  td_names return_nodes;
  td_names missing_unused_input_map_keys; // Keys that name nothing in the GraphDef, sorted.
} td_import_results;

// Accepts NULL.
TD_API void td_import_results_destroy(td_import_results *results);

// Adds a copy of the nodes and the functions of a serialized GraphDef, all or nothing, as
// TensorFlow's ImportGraphDef does. `options` and `out_results` may be NULL; the caller destroys
// the results. Fails with TD_NOT_FOUND, listing every op that the registry lacks, and otherwise
// with TD_INVALID_ARGUMENT.
TD_API TD_MUST_USE td_code td_graph_import(td_graph *graph, const void *graph_def, size_t size,
                                           const td_import_options *options,
                                           td_import_results **out_results, td_error *error);

// Makes a GraphDef of the nodes and the functions. Here and below, the caller finishes the result.
TD_API TD_MUST_USE td_code td_graph_export(const td_graph *graph, td_serialized *out_graph_def,
                                           td_error *error);

// Set `struct_size` to sizeof the struct.
typedef struct td_subgraph {
  size_t struct_size;
  const char *name; // Of the function.
  td_names inputs;  // Any tensors. The function's arguments stand in for them.
  td_names outputs;
  td_names targets; // Nodes that run even if no output depends on them.
} td_subgraph;

// Makes a FunctionDefLibrary, for td_library_add_all: first a function of just the nodes that the
// outputs and targets need, and then every function that it calls. Its arguments and results are
// named after their tensors: `a/B:0` is `a_b`, `a/B:1` is `a_b_1`, and a name that is taken gets
// `_1`, `_2`... after it. Fails with TD_NOT_FOUND for a name that the graph lacks, and with
// TD_INVALID_ARGUMENT for a Placeholder that is needed and is not among the inputs.
TD_API TD_MUST_USE td_code td_graph_to_function(const td_graph *graph, const td_subgraph *subgraph,
                                                td_serialized *out_library, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
