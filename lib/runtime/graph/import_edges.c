// The edges of an import: the input map, control dependencies, dtypes and cycles.
#include "base/numbers.h"
#include "runtime/graph/attr.h"
#include "runtime/graph/import.h"

static td_code add_mapping(td_import *self, td_name_pair pair) {
  td_tensor_id key = td_tensor_id_parse(pair.key);
  td_tensor_id value = td_tensor_id_parse(pair.value);
  td_mapping mapping = {.target = {td_graph_find(self->graph, value.name), value.index}};
  if (!mapping.target.source)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "the graph has no node %s",
                   td_quote_span(value.name).text);
  if ((key.index == TD_CONTROL_INDEX) != (value.index == TD_CONTROL_INDEX))
    return td_fail(self->error, TD_INVALID_ARGUMENT, "only one of the two is a control input");
  td_name_entry *entry = td_name_set_add(&self->mappings, key, &self->arena, self->error);
  if (entry) entry->value = td_arena_copy(&self->arena, &mapping, sizeof mapping, self->error);
  return entry && entry->value ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code find_dependencies(td_import *self) {
  td_names names = self->options.control_dependencies;
  self->dependencies =
      td_arena_allocate(&self->arena, names.count, sizeof *self->dependencies, self->error);
  if (!self->dependencies) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < names.count; i++) {
    const td_vertex *source = td_graph_find(self->graph, td_span_of(names.items[i]));
    if (!source)
      return td_fail(self->error, TD_INVALID_ARGUMENT,
                     "control_dependencies: the graph has no node %s",
                     td_quote(names.items[i]).text);
    self->dependencies[i] = (td_edge){source, TD_CONTROL_INDEX};
  }
  return TD_OK;
}

// As in TensorFlow, a node without outputs counts as fully mapped.
static bool is_fully_mapped(const td_import *self, const td_vertex *vertex) {
  for (size_t i = 0; i < vertex->node.output_count; i++)
    if (!td_name_set_find(&self->mappings, td_edge_id((td_edge){vertex, (int32_t)i}))) return false;
  return true;
}

td_code td_import_mappings(td_import *self) {
  for (size_t i = 0; i < self->options.input_map_count; i++) {
    td_name_pair pair = self->options.input_map[i];
    td_code code = add_mapping(self, pair);
    if (code)
      return td_wrap(self->error, code, "input_map, from %s to %s", td_quote(pair.key).text,
                     td_quote(pair.value).text);
  }
  for (size_t i = 0; self->options.skip_mapped_nodes && i < self->def.node_count; i++)
    self->nodes[i].is_skipped = is_fully_mapped(self, &self->nodes[i].vertex);
  return find_dependencies(self);
}

// Returns NULL for a node that was in the graph before.
static const td_imported_node *imported_node_of(const td_import *self, const td_vertex *vertex) {
  return vertex->position >= td_graph_size(self->graph) ? (const td_imported_node *)vertex : NULL;
}

// Returns whether the edge closes a while loop.
static bool is_back_edge(td_edge edge, const td_vertex *target) {
  return edge.index != TD_CONTROL_INDEX && strcmp(target->node.op, "Merge") == 0 &&
         strcmp(edge.source->node.op, "NextIteration") == 0;
}

static td_code find_source(td_import *self, const td_imported_node *target, const char *input,
                           td_edge *out_edge) {
  td_tensor_id id = td_tensor_id_parse(input);
  td_mapping *mapping = td_name_set_value(&self->mappings, id);
  if (mapping) {
    mapping->is_used |= !target->is_skipped;
    *out_edge = mapping->target;
    return TD_OK;
  }
  const td_imported_node *source = td_import_find(self, id.name);
  *out_edge = (td_edge){source ? &source->vertex : NULL, id.index};
  if (!source && self->sees_graph) out_edge->source = td_graph_find(self->graph, id.name);
  if (!out_edge->source)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "its input %s names an unknown node",
                   td_quote(input).text);
  if (source && source->is_skipped && !target->is_skipped)
    return td_fail(self->error, TD_INVALID_ARGUMENT,
                   "its input %s is not mapped, but skip_mapped_nodes leaves that node out",
                   td_quote(input).text);
  return TD_OK;
}

static td_code check_inputs(const td_imported_node *target, const td_edge *edges, size_t count,
                            td_error *error) {
  if (count != target->inputs.count)
    return td_fail(error, TD_INVALID_ARGUMENT, "it has %zu inputs, but its op %s takes %zu", count,
                   td_quote(target->def->op).text, target->inputs.count);
  for (size_t i = 0; i < count; i++) {
    TD_TRY(td_edge_check(edges[i], error));
    const td_graph_node *source = &edges[i].source->node;
    td_dtype given = source->output_types[edges[i].index];
    if (given != target->inputs.types[i])
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "its input %zu must be %s, but output %d of node %s is %s", i,
                     td_dtype_text(target->inputs.types[i]).text, edges[i].index,
                     td_quote(source->name).text, td_dtype_text(given).text);
  }
  return TD_OK;
}

// A node that waits for another imported node already waits for the control dependencies through
// that node.
static bool inherits_dependencies(const td_import *self, const td_vertex *vertex) {
  for (size_t i = 0; i < vertex->input_count; i++)
    if (imported_node_of(self, vertex->inputs[i].source) &&
        !is_back_edge(vertex->inputs[i], vertex))
      return true;
  return false;
}

static td_code add_dependencies(td_import *self, td_vertex *vertex) {
  size_t count = self->options.control_dependencies.count;
  if (count == 0 || inherits_dependencies(self, vertex)) return TD_OK;
  td_edge *edges = td_arena_allocate(&self->arena, td_add(vertex->input_count, count),
                                     sizeof *edges, self->error);
  if (!edges) return TD_RESOURCE_EXHAUSTED;
  vertex->inputs = memcpy(edges, vertex->inputs, vertex->input_count * sizeof *edges);
  memcpy(edges + vertex->input_count, self->dependencies, count * sizeof *edges);
  vertex->input_count += count;
  return TD_OK;
}

static td_code connect(td_import *self, td_imported_node *target) {
  const td_node_def *def = target->def;
  td_edge *edges = td_arena_allocate(&self->arena, def->input_count, sizeof *edges, self->error);
  if (!edges) return TD_RESOURCE_EXHAUSTED;
  size_t data_count = 0;
  for (size_t i = 0; i < def->input_count; i++) {
    TD_TRY(find_source(self, target, def->inputs[i], &edges[i]));
    if (edges[i].index != TD_CONTROL_INDEX && data_count++ < i)
      return td_fail(self->error, TD_INVALID_ARGUMENT, "its input %s comes after a control input",
                     td_quote(def->inputs[i]).text);
  }
  target->vertex.inputs = edges;
  target->vertex.input_count = def->input_count;
  if (target->is_skipped) return TD_OK;
  TD_TRY(check_inputs(target, edges, data_count, self->error));
  return add_dependencies(self, &target->vertex);
}

// A Merge need not wait for its back edges, unless nothing else could start the loop.
static bool must_wait(const td_vertex *vertex, size_t input, bool is_entered) {
  return !is_entered || !is_back_edge(vertex->inputs[input], vertex);
}

static bool has_entry(const td_vertex *vertex) {
  for (size_t i = 0; i < vertex->input_count; i++)
    if (vertex->inputs[i].index != TD_CONTROL_INDEX && !is_back_edge(vertex->inputs[i], vertex))
      return true;
  return false;
}

// A node's state in a depth-first search. The search's stack is the chain of `caller` links.
struct visit {
  struct visit *caller;
  size_t depth; // Counts from 1 while the node is on the stack.
  size_t next_input;
  bool is_entered;
  bool is_done;
};

static td_code search(const td_import *self, struct visit *visits, size_t root) {
  visits[root] = (struct visit){NULL, 1, 0, has_entry(&self->nodes[root].vertex), false};
  for (struct visit *top = &visits[root]; top;) {
    const td_vertex *vertex = &self->nodes[top - visits].vertex;
    if (top->next_input == vertex->input_count) {
      top->is_done = true;
      top = top->caller;
      continue;
    }
    size_t input = top->next_input++;
    const td_imported_node *source = imported_node_of(self, vertex->inputs[input].source);
    if (!source || !must_wait(vertex, input, top->is_entered)) continue;
    struct visit *next = &visits[source - self->nodes];
    if (next->is_done) continue;
    if (next->depth > 0)
      return td_fail(self->error, TD_INVALID_ARGUMENT,
                     "node %s is in a cycle of length %zu, which is no while loop",
                     td_quote(source->def->name).text, top->depth - next->depth + 1);
    *next = (struct visit){top, top->depth + 1, 0, has_entry(&source->vertex), false};
    top = next;
  }
  return TD_OK;
}

td_code td_import_edges(td_import *self) {
  size_t count = self->def.node_count;
  for (size_t i = 0; i < count; i++) {
    td_code code = self->nodes[i].is_outside ? TD_OK : connect(self, &self->nodes[i]);
    if (code) return td_wrap(self->error, code, "node %s", td_quote(self->def.nodes[i].name).text);
  }
  struct visit *visits = td_arena_allocate(&self->arena, count, sizeof *visits, self->error);
  if (!visits) return TD_RESOURCE_EXHAUSTED;
  memset(visits, 0, count * sizeof *visits);
  for (size_t i = 0; i < count; i++)
    if (!visits[i].is_done) TD_TRY(search(self, visits, i));
  return TD_OK;
}
