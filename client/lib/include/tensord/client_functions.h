// Registering and calling functions. This is a part of tensord/client.h, which tells how calls
// fail.
#ifndef TENSORD_CLIENT_FUNCTIONS_H
#define TENSORD_CLIENT_FUNCTIONS_H

#include "tensord/client_connection.h"

#ifdef __cplusplus
extern "C" {
#endif

// A function or an op. Only the library makes these, and it may add fields at the end.
typedef struct td_function_info {
  const char *name;
  // In the notation of TensorFlow's REGISTER_OP, such as "x: T; y: float32". They may be cut short.
  const char *inputs;
  const char *outputs;
  const char *attrs;
  uint64_t size; // Of a function's serialized definitions; 0 for an op.
  // From td_client_import_graph: the tensor that each output is, as `node:index`, and the keys of
  // the input map that name nothing in the graph.
  const char *const *return_tensors;
  size_t return_tensor_count;
  const char *const *unused_keys;
  size_t unused_key_count;
} td_function_info;

// Accepts NULL.
TD_API void td_function_info_free(td_function_info *info);

// Set `struct_size` to sizeof the struct.
typedef struct td_registration {
  size_t struct_size;
  const char *name;       // As for a bundle, but not that of an op. If NULL, the entry's own.
  const void *definition; // A serialized FunctionDef, or a library with all that the entry calls.
  size_t size;
  bool is_library;   // `definition` is a FunctionDefLibrary.
  const char *entry; // The function that a call runs. If NULL, the only one, or else `name`.
} td_registration;

// Makes a function callable, and atomically replaces any other of that name. Fails with
// TD_NOT_FOUND, listing the ops that the daemon lacks, and with TD_INVALID_ARGUMENT. `out_info` may
// be NULL; the caller frees the result.
TD_API TD_MUST_USE td_code td_client_register_function(td_client *client,
                                                       const td_registration *registration,
                                                       td_function_info **out_info,
                                                       td_error *error);

// Set `struct_size` to sizeof the struct. A tensor of the graph is `node` or `node:index`.
typedef struct td_graph_registration {
  size_t struct_size;
  const char *name;
  const void *graph_def; // Serialized.
  size_t size;
  const char *const *inputs;
  size_t input_count;
  const char *const *outputs;
  size_t output_count;
  // Each key is a tensor of the graph. A copy of the stored NAME:TENSOR in its value replaces it.
  const td_metadata *input_map;
  size_t input_map_count;
} td_graph_registration;

// As td_client_register_function, for the part of a graph between the inputs and the outputs.
TD_API TD_MUST_USE td_code td_client_import_graph(td_client *client,
                                                  const td_graph_registration *request,
                                                  td_function_info **out_info, td_error *error);

// Calls that are running go on. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_remove_function(td_client *client, const char *name,
                                                     td_error *error);

// Returns false to end the listing. `info` lasts only for the call, which may use the client.
typedef bool td_function_visitor(void *context, const td_function_info *info);

// Visit the functions, or the ops, whose names start with `prefix`, which may be NULL, as
// td_client_list does.
TD_API TD_MUST_USE td_code td_client_list_functions(td_client *client, const char *prefix,
                                                    td_function_visitor *visit, void *context,
                                                    td_error *error);
TD_API TD_MUST_USE td_code td_client_list_ops(td_client *client, const char *prefix,
                                              td_function_visitor *visit, void *context,
                                              td_error *error);

// Set `struct_size` to sizeof the struct.
typedef struct td_invocation {
  size_t struct_size;
  const char *function; // Or an op.
  // Each is NAME:TENSOR, or NAME for all of a bundle's tensors in order, on any device. Those of
  // one name are from one version.
  const char *const *args;
  size_t arg_count;
  // As text, such as "SAME" or "[1, 2]". Defaults, and what the arguments decide, may be left out.
  const td_metadata *attrs;
  size_t attr_count;
  const char *into;   // The bundle of the results, which are named after the outputs.
  const char *device; // For that bundle, as in td_send.
} td_invocation;

// Returns once the daemon has run the function and placed its results. If the timeout comes first
// the client hangs up, which stops the function. `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_client_call(td_client *client, const td_invocation *invocation,
                                          uint64_t *out_version, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
