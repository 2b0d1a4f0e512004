// A GraphDef is imported, and exported again. Then a function is cut out of it and run: its last
// node gives the results, and every Placeholder gets a scalar zero. The part between that node
// and its first input is also imported alone, and run.
#include "tensord/graph.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/executor/environment.h"
#include "runtime/executor/variables.h"
#include "runtime/graph/import.h"
#include "tests/fuzz/bell.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_TENSORS = 8 }; // Arguments, and results.
enum { RUN_MILLISECONDS = 20 };

typedef struct ending {
  bell bell;
  td_code code;
  td_error error;
} ending;

static void on_done(void *context, td_code code, const td_error *cause) {
  ending *end = context;
  end->code = code;
  if (code) end->error = *cause;
  bell_ring(&end->bell);
}

// A loop may be endless, but must end when it is cancelled.
static td_code run_frame(td_function *function, td_call_frame *frame) {
  td_environment environment = {.device = "/job:worker/replica:0/task:0/device:CPU:0"};
  assert_ok(
      td_variables_create(td_pool_allocator(fuzz_pool()), &environment.variables, &last_error));
  ending end = {.bell = BELL_INITIALIZER};
  td_run *run = NULL;
  td_code code =
      td_function_start_in(&environment, function, frame, on_done, &end, &run, &last_error);
  if (code == TD_OK && !bell_wait_for(&end.bell, RUN_MILLISECONDS)) {
    td_run_cancel(run);
    bell_wait(&end.bell);
  }
  if (code == TD_OK && end.code) last_error = end.error;
  td_run_release(run);
  td_variables_destroy(environment.variables);
  return code ? code : end.code;
}

static td_code set_zeros(td_call_frame *frame, const td_dtype *types) {
  td_tensor *args[MOST_TENSORS] = {0};
  size_t count = td_call_frame_arg_count(frame);
  td_code code = TD_OK;
  for (size_t i = 0; i < count && code == TD_OK; i++) {
    td_view view = {.dtype = types[i], .size = td_max(td_dtype_size(types[i]), 1)};
    code = td_tensor_create(NULL, &view, &args[i], &last_error);
  }
  if (code == TD_OK) assert_ok(td_call_frame_set_args(frame, args, count, &last_error));
  for (size_t i = 0; i < count; i++)
    td_tensor_release(args[i]);
  return code;
}

static void check_results(td_call_frame *frame) {
  td_tensor *results[MOST_TENSORS];
  if (!succeeded(td_call_frame_consume_retvals(frame, true, results, &last_error))) return;
  for (size_t i = 0; i < td_call_frame_retval_count(frame); i++) {
    if (results[i]) assert_sound(results[i]);
    td_tensor_release(results[i]);
  }
}

static void run(td_library *library, const char *name, const td_dtype *types) {
  td_function_options options = {.struct_size = sizeof options, .library = library, .name = name};
  td_executor *executor = create_executor();
  td_function *function = NULL;
  td_call_frame *frame = NULL;
  if (succeeded(td_function_create(executor, &options, &function, &last_error)) &&
      succeeded(td_function_create_frame(function, &frame, &last_error)) &&
      succeeded(set_zeros(frame, types)) && succeeded(run_frame(function, frame)))
    check_results(frame);
  td_call_frame_destroy(frame);
  td_function_release(function);
  td_executor_destroy(executor);
}

static void run_subgraph(const td_graph *graph, const td_subgraph *subgraph,
                         const td_dtype *types) {
  td_serialized definitions = {0};
  if (!succeeded(td_graph_to_function(graph, subgraph, &definitions, &last_error))) return;
  td_library *library;
  assert_ok(td_library_create(td_pool_allocator(fuzz_pool()), &library, &last_error));
  if (succeeded(td_library_add_all(library, definitions.data, definitions.size, &last_error)))
    run(library, subgraph->name, types);
  td_library_release(library);
  td_serialized_fini(&definitions);
}

static void run_last_node(const td_graph *graph) {
  const char *inputs[MOST_TENSORS];
  char *outputs[MOST_TENSORS];
  td_dtype types[MOST_TENSORS] = {0};
  td_subgraph subgraph = {.struct_size = sizeof subgraph,
                          .name = "fuzzed",
                          .inputs.items = inputs,
                          .outputs.items = (const char **)outputs};
  const td_graph_node *last = NULL;
  for (size_t i = 0; td_graph_node_at(graph, i); i++) {
    last = td_graph_node_at(graph, i);
    if (strcmp(last->op, "Placeholder") != 0 || subgraph.inputs.count == MOST_TENSORS) continue;
    types[subgraph.inputs.count] = last->output_types[0];
    inputs[subgraph.inputs.count++] = last->name;
  }
  if (!last) return;
  subgraph.targets = (td_names){&last->name, 1};
  subgraph.outputs.count = td_min(last->output_count, MOST_TENSORS);
  for (size_t i = 0; i < subgraph.outputs.count; i++)
    assert_true(asprintf(&outputs[i], "%s:%zu", last->name, i) > 0);
  run_subgraph(graph, &subgraph, types);
  for (size_t i = 0; i < subgraph.outputs.count; i++)
    free(outputs[i]);
}

// What was exported can be imported beside the original, under other names.
static void import_again(td_graph *graph) {
  td_serialized exported = {0};
  if (!succeeded(td_graph_export(graph, &exported, &last_error))) return;
  td_import_options options = {.struct_size = sizeof options, .uniquify_names = true};
  td_code code = td_graph_import(graph, exported.data, exported.size, &options, NULL, &last_error);
  if (code != TD_RESOURCE_EXHAUSTED) assert_ok(code);
  td_serialized_fini(&exported);
}

static void import_part(td_span graph_def, const td_node_def *last) {
  td_graph *graph;
  assert_ok(td_graph_create(fuzz_registry(), td_pool_allocator(fuzz_pool()), &graph, &last_error));
  td_subgraph subgraph = {.struct_size = sizeof subgraph,
                          .name = "fuzzed",
                          .inputs = {last->inputs, 1},
                          .outputs = {&last->name, 1}};
  td_import_options options = {.struct_size = sizeof options, .return_tensors = subgraph.outputs};
  if (succeeded(
          td_graph_import_part(graph, graph_def, &options, subgraph.inputs, NULL, &last_error))) {
    td_tensor_id fed = td_tensor_id_parse(last->inputs[0]);
    const td_graph_node *source = &td_graph_find(graph, fed.name)->node;
    td_dtype type =
        (size_t)fed.index < source->output_count ? source->output_types[fed.index] : TD_NO_DTYPE;
    run_subgraph(graph, &subgraph, &type);
  }
  td_graph_destroy(graph);
}

static void import_last_node(td_span graph_def) {
  td_arena arena = {.allocator = td_pool_allocator(fuzz_pool())};
  td_graph_def def;
  if (succeeded(td_graph_def_read(graph_def, &arena, &def, &last_error)) && def.node_count > 0 &&
      def.nodes[def.node_count - 1].input_count > 0)
    import_part(graph_def, &def.nodes[def.node_count - 1]);
  td_arena_fini(&arena);
}

void fuzz(td_span input) {
  import_last_node(input);
  td_graph *graph;
  assert_ok(td_graph_create(fuzz_registry(), td_pool_allocator(fuzz_pool()), &graph, &last_error));
  if (succeeded(td_graph_import(graph, input.data, input.size, NULL, NULL, &last_error))) {
    run_last_node(graph);
    import_again(graph);
  }
  td_graph_destroy(graph);
}
