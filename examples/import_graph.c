// Imports the graph y = x * x twice, with the first copy's y as the second's x, and runs the whole.
// The GraphDef is made here; one that is read from a frozen .pb file is imported in the same way.
//
//   cc import_graph.c $(pkg-config --cflags --libs tensord) -o import_graph && ./import_graph
#include <stdio.h>

#include <tensord/graph.h>

static td_code make_graph_def(const td_registry *registry, td_serialized *out_def,
                              td_error *error) {
  td_function_node x = {.ret = TD_NAMES("x"),
                        .op = "Placeholder",
                        .attr = TD_ATTRS(TD_TYPE_ATTR("dtype", TD_FLOAT32))};
  td_function_node y = {.ret = TD_NAMES("y"),
                        .op = "Mul",
                        .arg = TD_NAMES("x", "x"),
                        .attr = TD_ATTRS(TD_TYPE_ATTR("T", TD_FLOAT32))};
  td_graph *graph = NULL;
  td_code code = td_graph_create(registry, NULL, &graph, error);
  if (code == TD_OK) code = td_graph_add_node(graph, &x, error);
  if (code == TD_OK) code = td_graph_add_node(graph, &y, error);
  if (code == TD_OK) code = td_graph_export(graph, out_def, error);
  td_graph_destroy(graph);
  return code;
}

// Leaves the function "Fourth" in the graph's library.
static td_code compose(td_graph *graph, const td_serialized *def, td_error *error) {
  td_import_options options = {.struct_size = sizeof options,
                               .prefix = "again",
                               .input_map = (td_name_pair[]){{"x", "y"}, {"typo", "y"}},
                               .input_map_count = 2,
                               .skip_mapped_nodes = true,
                               .return_tensors = TD_NAMES("y")};
  td_import_results *results = NULL;
  td_serialized functions = {0};
  td_code code = td_graph_import(graph, def->data, def->size, NULL, NULL, error);
  if (code == TD_OK) code = td_graph_import(graph, def->data, def->size, &options, &results, error);
  if (code != TD_OK) return code;

  printf("y is now %s\n", results->return_tensors.items[0]);
  for (size_t i = 0; i < results->missing_unused_input_map_keys.count; i++)
    printf("the GraphDef has no %s\n", results->missing_unused_input_map_keys.items[i]);
  td_subgraph subgraph = {.struct_size = sizeof subgraph,
                          .name = "Fourth",
                          .inputs = TD_NAMES("x"),
                          .outputs = results->return_tensors};
  code = td_graph_to_function(graph, &subgraph, &functions, error);
  if (code == TD_OK)
    code = td_library_add_all(td_graph_library(graph), functions.data, functions.size, error);
  td_serialized_fini(&functions);
  td_import_results_destroy(results);
  return code;
}

static td_code run(td_executor *executor, td_library *library, float value, td_error *error) {
  td_function_options options = {
      .struct_size = sizeof options, .library = library, .name = "Fourth"};
  td_view view = {.dtype = TD_FLOAT32, .data = &value, .size = sizeof value};
  td_function *function = NULL;
  td_call_frame *frame = NULL;
  td_tensor *x = NULL;
  td_tensor *y = NULL;
  td_code code = td_tensor_create(NULL, &view, &x, error);
  if (code == TD_OK) code = td_function_create(executor, &options, &function, error);
  if (code == TD_OK) code = td_function_create_frame(function, &frame, error);
  if (code == TD_OK) code = td_call_frame_set_args(frame, &x, 1, error);
  if (code == TD_OK) code = td_function_run(function, frame, error);
  if (code == TD_OK) code = td_call_frame_consume_retvals(frame, false, &y, error);
  if (code == TD_OK) {
    printf("Fourth(%g) = %g\n", (double)value, (double)*(const float *)td_tensor_view(y).data);
    td_tensor_release(y);
  }
  td_tensor_release(x);
  td_call_frame_destroy(frame);
  td_function_release(function);
  return code;
}

int main(void) {
  td_registry *registry = NULL;
  td_graph *graph = NULL;
  td_executor *executor = NULL;
  td_serialized def = {0};
  td_error error;
  td_code code = td_registry_create(&registry, &error);
  td_executor_options options = {.struct_size = sizeof options, .registry = registry};
  if (code == TD_OK) code = make_graph_def(registry, &def, &error);
  if (code == TD_OK) code = td_graph_create(registry, NULL, &graph, &error);
  if (code == TD_OK) code = compose(graph, &def, &error);
  if (code == TD_OK) code = td_executor_create(&options, &executor, &error);
  if (code == TD_OK) code = run(executor, td_graph_library(graph), 3, &error);
  td_executor_destroy(executor);
  td_graph_destroy(graph);
  td_serialized_fini(&def);
  td_registry_destroy(registry);
  if (code != TD_OK) fprintf(stderr, "%s: %s\n", td_code_name(code), error.message);
  return code != TD_OK;
}
