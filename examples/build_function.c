// Builds the TensorFlow function y = x * x + x, and runs it. Given a file's name, it also saves the
// FunctionDef there, for TensorFlow to load.
//
//   cc build_function.c $(pkg-config --cflags --libs tensord) -o build_function
//   ./build_function [FILE]
#include <stdio.h>

#include <tensord/builder.h>
#include <tensord/function.h>

static td_code build(const td_registry *registry, td_serialized *out_def, td_error *error) {
  td_signature signature = {.struct_size = sizeof signature,
                            .name = "SquarePlus",
                            .inputs = "x: T",
                            .outputs = "y: T",
                            .attrs = "T: {float, double, int32}"};
  td_attrs same_type = TD_ATTRS(TD_STRING_ATTR("T", "$T"));
  const td_function_node nodes[] = {
      {.ret = TD_NAMES("square"), .op = "Mul", .arg = TD_NAMES("x", "x"), .attr = same_type},
      {.ret = TD_NAMES("y"), .op = "AddV2", .arg = TD_NAMES("square", "x"), .attr = same_type},
  };
  td_function_spec spec = {
      .struct_size = sizeof spec, .signature = &signature, .nodes = nodes, .node_count = 2};
  return td_define_function(registry, NULL, &spec, out_def, error);
}

static td_code call(td_function *function, td_error *error) {
  const float values[] = {1, 2, 3};
  td_view view = {NULL, TD_FLOAT32, 1, (int64_t[]){3}, values, sizeof values};
  td_tensor *x = NULL;
  td_tensor *y = NULL;
  td_call_frame *frame = NULL;
  td_code code = td_tensor_create(NULL, &view, &x, error);
  if (code == TD_OK) code = td_function_create_frame(function, &frame, error);
  if (code == TD_OK) code = td_call_frame_set_args(frame, &x, 1, error);
  if (code == TD_OK) code = td_function_run(function, frame, error);
  if (code == TD_OK) code = td_call_frame_consume_retvals(frame, false, &y, error);
  if (code == TD_OK) {
    const float *results = td_tensor_view(y).data;
    printf("y = %g, %g, %g\n", (double)results[0], (double)results[1], (double)results[2]);
    td_tensor_release(y);
  }
  td_call_frame_destroy(frame);
  td_tensor_release(x);
  return code;
}

static td_code run(const td_registry *registry, const td_serialized *def, td_error *error) {
  td_executor_options threads = {.struct_size = sizeof threads, .registry = registry};
  td_function_options options = {.struct_size = sizeof options,
                                 .name = "SquarePlus",
                                 .attrs = TD_ATTRS(TD_TYPE_ATTR("T", TD_FLOAT32))};
  td_executor *executor = NULL;
  td_function *function = NULL;
  td_code code = td_library_create(NULL, &options.library, error);
  if (code == TD_OK) code = td_library_add(options.library, def->data, def->size, error);
  if (code == TD_OK) code = td_executor_create(&threads, &executor, error);
  if (code == TD_OK) code = td_function_create(executor, &options, &function, error);
  if (code == TD_OK) code = call(function, error);
  td_function_release(function);
  td_executor_destroy(executor);
  td_library_release(options.library);
  return code;
}

static bool save(const char *path, const td_serialized *def) {
  FILE *file = fopen(path, "wb");
  bool is_saved = file && fwrite(def->data, 1, def->size, file) == def->size;
  if (file && fclose(file) != 0) is_saved = false;
  if (!is_saved) perror(path);
  return is_saved;
}

int main(int argc, char **argv) {
  td_registry *registry = NULL;
  td_serialized def = {0};
  td_error error;
  td_code code = td_registry_create(&registry, &error);
  if (code == TD_OK) code = build(registry, &def, &error);
  if (code == TD_OK) code = run(registry, &def, &error);
  if (code != TD_OK) fprintf(stderr, "%s: %s\n", td_code_name(code), error.message);
  bool is_done = code == TD_OK && (argc < 2 || save(argv[1], &def));
  td_serialized_fini(&def);
  td_registry_destroy(registry);
  return !is_done;
}
