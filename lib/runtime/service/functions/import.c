// Imports a GraphDef as a function. The stored tensors of the input map become the constants of a
// new graph, the part of the GraphDef that the outputs need is imported into that graph, and the
// function is then extracted from the graph.
#include <stdio.h>

#include "base/text.h"
#include "runtime/graph/import.h"
#include "runtime/service/functions/arguments.h"
#include "runtime/service/functions/handlers.h"
#include "runtime/service/functions/table.h"

// The entry function has a fixed name, because a registered name need not be a valid function name
// in TensorFlow.
#define ENTRY "imported_graph"

struct import {
  td_call *call;
  const Tensord__V1__ImportGraphRequest *request;
  td_arguments mapped;
  td_graph *graph;
  td_import_results *results;
  td_serialized definitions;
  td_library *library;
};

static td_code read_names(td_call *call, const ProtobufCBinaryData *fields, size_t count,
                          td_names *out_names) {
  const char **names = td_call_allocate(call, count, sizeof *names);
  if (!names) return TD_RESOURCE_EXHAUSTED;
  *out_names = (td_names){names, count};
  for (size_t i = 0; i < count; i++)
    TD_TRY(td_call_text(call, fields[i], &names[i]));
  return TD_OK;
}

static td_code write_names(td_call *call, td_names names, ProtobufCBinaryData **out_fields,
                           size_t *out_count) {
  *out_fields = td_call_allocate(call, names.count, sizeof **out_fields);
  if (!*out_fields) return TD_RESOURCE_EXHAUSTED;
  *out_count = names.count;
  for (size_t i = 0; i < names.count; i++)
    TD_TRY(td_call_copy_text(call, names.items[i], &(*out_fields)[i]));
  return TD_OK;
}

static td_code add_constant(struct import *self, const Tensord__V1__StoredTensors *stored,
                            const char **out_name) {
  td_call *call = self->call;
  size_t index = self->mapped.count;
  if (stored) TD_TRY(td_arguments_add(&self->mapped, call, stored));
  if (self->mapped.count != index + 1)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "it needs one tensor, not %zu",
                   self->mapped.count - index);
  size_t capacity = sizeof "tensord_stored_18446744073709551615";
  char *name = td_call_allocate(call, capacity, 1);
  if (!name) return TD_RESOURCE_EXHAUSTED;
  snprintf(name, capacity, "tensord_stored_%zu", index);
  *out_name = name;
  td_view view = td_tensor_view(self->mapped.tensors[index]);
  td_function_node node = {
      .ret = TD_NAMES(name),
      .op = "Const",
      .attr = TD_ATTRS(TD_TYPE_ATTR("dtype", view.dtype), TD_TENSOR_ATTR("value", &view))};
  return td_graph_add_node(self->graph, &node, &call->error);
}

static td_code make_input_map(struct import *self, td_import_options *options) {
  td_call *call = self->call;
  size_t count = self->request->n_input_map;
  td_name_pair *pairs = td_call_allocate(call, count, sizeof *pairs);
  if (!pairs) return TD_RESOURCE_EXHAUSTED;
  options->input_map = pairs;
  options->input_map_count = count;
  for (size_t i = 0; i < count; i++) {
    const Tensord__V1__InputMapping *mapping = self->request->input_map[i];
    TD_TRY(td_call_check_known(call, &mapping->base));
    TD_TRY(td_call_text(call, mapping->key, &pairs[i].key));
    td_code code = add_constant(self, mapping->value, &pairs[i].value);
    if (code) return td_wrap(&call->error, code, "cannot map %s", td_quote(pairs[i].key).text);
  }
  return TD_OK;
}

static td_code cut_function(struct import *self, td_runtime runtime) {
  td_call *call = self->call;
  const Tensord__V1__ImportGraphRequest *request = self->request;
  td_import_options options = {.struct_size = sizeof options};
  td_subgraph subgraph = {.struct_size = sizeof subgraph, .name = ENTRY};
  TD_TRY(read_names(call, request->inputs, request->n_inputs, &subgraph.inputs));
  TD_TRY(read_names(call, request->outputs, request->n_outputs, &options.return_tensors));
  TD_TRY(td_graph_create(runtime.registry, runtime.allocator, &self->graph, &call->error));
  TD_TRY(make_input_map(self, &options));
  td_span graph_def = td_span_of_field(request->graph_def);
  TD_TRY(td_graph_import_part(self->graph, graph_def, &options, subgraph.inputs, &self->results,
                              &call->error));
  subgraph.outputs = self->results->return_tensors;
  return td_graph_to_function(self->graph, &subgraph, &self->definitions, &call->error);
}

static td_code report(td_call *call, const td_import_results *results) {
  Tensord__V1__Reply *reply = &call->reply;
  TD_TRY(
      write_names(call, results->return_tensors, &reply->return_tensors, &reply->n_return_tensors));
  return write_names(call, results->missing_unused_input_map_keys, &reply->unused_keys,
                     &reply->n_unused_keys);
}

// Each stage makes another copy of the graph's constants, so a stage's input is freed before the
// next stage begins.
static td_code import(struct import *self, td_runtime runtime, const char *name) {
  td_error *error = &self->call->error;
  td_code code = cut_function(self, runtime);
  td_arguments_fini(&self->mapped);
  td_graph_destroy(self->graph);
  if (code == TD_OK) code = td_library_create(runtime.allocator, &self->library, error);
  if (code == TD_OK)
    code = td_library_add_all(self->library, self->definitions.data, self->definitions.size, error);
  td_serialized_fini(&self->definitions);
  if (code == TD_OK) code = report(self->call, self->results);
  td_import_results_destroy(self->results);
  if (code == TD_OK) code = td_call_register(self->call, name, ENTRY, self->library);
  td_library_release(self->library);
  return code;
}

td_code td_handle_import_graph(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return TD_WOULD_BLOCK;
  struct import self = {.call = call, .request = message};
  const char *name;
  TD_TRY(td_call_text(call, self.request->name, &name));
  if (!*name || self.request->n_outputs == 0)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "an import needs a name and an output");
  td_runtime runtime = td_functions_runtime(call->service->functions);
  td_arguments_init(&self.mapped, runtime.allocator);
  return import(&self, runtime, name);
}
