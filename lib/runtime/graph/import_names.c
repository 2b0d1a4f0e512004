// Chooses the names of the imported nodes in the graph, and updates what depends on those names.
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "runtime/graph/import.h"

#define COLOCATION "loc:@" // Precedes a node's name in the attribute _class.

// `prefix` is NULL if `name` is itself a candidate for the prefix. The GraphDef's own names then
// cannot conflict with it.
static bool is_in_use(const td_import *self, const char *prefix, const char *name) {
  if (td_name_set_covers(&self->graph->names, name)) return true;
  if (!prefix) return false;
  // TensorFlow overlooks a conflict with another imported node, and gives the name to both nodes.
  const td_imported_node *existing = td_import_find(self, td_span_of(name + strlen(prefix)));
  return (existing && !existing->is_skipped) || td_name_set_covers(&self->names, name);
}

// Returns `name` with the first numeric suffix that makes it unused, both as a name and as a scope.
// `name` starts with `prefix`. NULL means TD_RESOURCE_EXHAUSTED.
static const char *make_unique(td_import *self, const char *prefix, const char *name) {
  char *unique = td_name_format(&self->arena, self->error, "%s_%zu", name, SIZE_MAX);
  if (!unique) return NULL;
  size_t size = strlen(unique) + 1;
  size_t number = 0;
  do {
    snprintf(unique, size, "%s_%zu", name, ++number);
  } while (is_in_use(self, prefix, unique));
  return unique;
}

// The prefix that this gives is empty, or ends with a slash.
static td_code choose_prefix(td_import *self, const char **out_prefix) {
  const char *given = self->options.prefix;
  *out_prefix = "";
  if (td_is_empty(given)) return TD_OK;
  size_t size = strlen(given) - td_ends_with(given, "/");
  const char *scope = td_arena_copy(&self->arena, given, size, self->error);
  if (scope && !td_is_node_name(td_span_of(scope)))
    return td_fail(self->error, TD_INVALID_ARGUMENT, "the prefix %s would make invalid node names",
                   td_quote(given).text);
  if (scope && self->options.uniquify_prefix && td_name_set_covers(&self->graph->names, scope))
    scope = make_unique(self, NULL, scope);
  *out_prefix = scope ? td_name_format(&self->arena, self->error, "%s/", scope) : NULL;
  return *out_prefix ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code choose_name(td_import *self, const char *prefix, td_imported_node *imported) {
  const char *name = imported->def->name;
  if (*prefix) name = td_name_format(&self->arena, self->error, "%s%s", prefix, name);
  if (!name) return TD_RESOURCE_EXHAUSTED;
  bool is_taken = td_name_set_covers(&self->graph->names, name);
  if (is_taken && self->options.uniquify_names) {
    if (!imported->is_skipped) name = make_unique(self, prefix, name);
  } else if (*prefix ? !imported->is_skipped && td_graph_find_node(self->graph, name) : is_taken) {
    // With a prefix, TensorFlow accepts the conflict and ends up with two nodes of one name.
    return td_fail(self->error, TD_INVALID_ARGUMENT,
                   "the name %s is in the graph already; set another prefix, or uniquify_names",
                   td_quote(name).text);
  }
  imported->vertex.node.name = name;
  return name ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code rename_colocations(td_import *self, const td_imported_node *imported) {
  const td_attr *attr = td_attrs_find(imported->vertex.node.attrs, "_class");
  if (!attr || attr->kind != TD_ATTR_STRING || !attr->is_list) return TD_OK;
  // If the op declares _class, the value may be the op's default, which an import must not change.
  if (td_op_find_attr(imported->vertex.op, attr->name)) return TD_OK;
  for (size_t i = 0; i < attr->count; i++) {
    td_string *text = (td_string *)&attr->values[i].string;
    td_span name = {text->data, text->size};
    size_t mark = strlen(COLOCATION);
    if (name.size < mark || !td_span_is(td_span_take(&name, mark), COLOCATION)) continue;
    const td_imported_node *other = td_import_find(self, name);
    if (!other && self->sees_graph && td_graph_find(self->graph, name)) continue;
    if (!other)
      return td_fail(self->error, TD_INVALID_ARGUMENT,
                     "node %s is to be colocated with the unknown node %s",
                     td_quote(imported->def->name).text, td_quote_span(name).text);
    text->data =
        td_name_format(&self->arena, self->error, COLOCATION "%s", other->vertex.node.name);
    if (!text->data) return TD_RESOURCE_EXHAUSTED;
    text->size = strlen(text->data);
  }
  return TD_OK;
}

static int compare_sources(const void *a, const void *b) {
  return strcmp(((const td_edge *)a)->source->node.name, ((const td_edge *)b)->source->node.name);
}

// Sorts the control inputs, and removes duplicates.
static void sort_control_inputs(td_imported_node *imported) {
  td_vertex *vertex = &imported->vertex;
  td_edge *controls = (td_edge *)vertex->inputs + imported->inputs.count;
  size_t count = vertex->input_count - imported->inputs.count;
  qsort(controls, count, sizeof *controls, compare_sources);
  size_t kept = 0;
  for (size_t i = 0; i < count; i++)
    if (kept == 0 || controls[kept - 1].source != controls[i].source)
      controls[kept++] = controls[i];
  vertex->input_count -= count - kept;
}

td_code td_import_names(td_import *self) {
  const char *prefix;
  TD_TRY(choose_prefix(self, &prefix));
  for (size_t i = 0; i < self->def.node_count; i++)
    TD_TRY(choose_name(self, prefix, &self->nodes[i]));
  for (size_t i = 0; i < self->def.node_count; i++) {
    if (self->nodes[i].is_skipped || self->nodes[i].is_outside) continue;
    TD_TRY(rename_colocations(self, &self->nodes[i]));
    sort_control_inputs(&self->nodes[i]);
  }
  return TD_OK;
}
