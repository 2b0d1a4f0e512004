// What a graph is made of.
#ifndef TD_GRAPH_GRAPH_H
#define TD_GRAPH_GRAPH_H

#include "base/bytes.h"
#include "graph/name_set.h"
#include "graph/op.h"
#include "tensord/graph.h"

// The version of TensorFlow's graph format that we follow, which is that of its release 2.22.
enum { TD_GRAPH_DEF_VERSION = 2474 };

typedef struct td_vertex td_vertex;

typedef struct td_edge {
  const td_vertex *source;
  int32_t index; // Of its output, or TD_CONTROL_INDEX.
} td_edge;

// A node of a graph. It never changes once it is there.
struct td_vertex {
  td_graph_node node; // Its attributes are the op's, in that order, and then any others.
  td_name_entry entry;
  size_t position; // In the graph.
  const td_op_def *op;
  const size_t *output_starts; // As td_ports has them.
  const td_edge *inputs;       // The control inputs come last, in the order of their names.
  size_t input_count;
};

// The memory of one import. It lies in its own arena.
typedef struct td_graph_part {
  struct td_graph_part *older;
  td_arena arena;
} td_graph_part;

struct td_graph {
  const td_registry *registry;
  td_allocator *allocator;
  td_library *library;
  td_bytes vertices; // An array of pointers.
  td_name_set names;
  td_graph_part *parts;
  int32_t producer; // The least among its GraphDefs.
  int32_t min_consumer;
};

static inline size_t td_graph_size(const td_graph *graph) {
  return graph->vertices.size / sizeof(td_vertex *);
}

static inline const td_vertex *td_graph_vertex(const td_graph *graph, size_t position) {
  return ((const td_vertex *const *)graph->vertices.data)[position];
}

// Returns NULL if there is none of that name.
static inline const td_vertex *td_graph_find(const td_graph *graph, td_span name) {
  return td_name_set_value(&graph->names, (td_tensor_id){name, 0});
}

static inline td_tensor_id td_edge_id(td_edge edge) {
  return (td_tensor_id){td_span_of(edge.source->node.name), edge.index};
}

// Fails with TD_INVALID_ARGUMENT if the source has no such output.
TD_MUST_USE td_code td_edge_check(td_edge edge, td_error *error);

#endif
