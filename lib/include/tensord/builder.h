// Writing TensorFlow's NodeDef and FunctionDef from C initialisers, after its FunctionDefHelper.
// Arguments are borrowed for the call, and any thread may call any of it. Each function fails with
// TD_INVALID_ARGUMENT, naming the node, and with TD_RESOURCE_EXHAUSTED.
#ifndef TENSORD_BUILDER_H
#define TENSORD_BUILDER_H

#include "tensord/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

// A serialized message, which belongs to the caller.
typedef struct td_serialized {
  void *data;
  size_t size;
  td_allocator *allocator;
} td_serialized;

// Frees the message and zeroes the struct. Accepts one that is zero.
TD_API void td_serialized_fini(td_serialized *serialized);

typedef struct td_names {
  const char *const *items;
  size_t count;
} td_names;

// For initialisers in C: `.arg = TD_NAMES("x", "y")`. It lasts to the end of its block.
#define TD_NAMES(...)                                                                              \
  { (const char *const[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *) }

// A field that is zero means none.
//
//   {.ret = TD_NAMES("y"), .op = "Mul", .arg = TD_NAMES("x", "x"),
//    .attr = TD_ATTRS(TD_STRING_ATTR("T", "$T"))}
typedef struct td_function_node {
  td_names ret; // Its outputs. The first is also the node's name, and is required.
  const char *op;
  td_names arg;
  td_attrs attr; // A string that is `$` and a name is the placeholder of that name.
  td_names dep;  // The nodes that must run before it.
  const char *device;
} td_function_node;

// Makes a NodeDef, whose inputs are `arg` as it is and then each `dep` after a `^`.
TD_API TD_MUST_USE td_code td_build_node(td_allocator *allocator, const td_function_node *node,
                                         td_serialized *out_node_def, td_error *error);

typedef struct td_name_pair {
  const char *key;
  const char *value;
} td_name_pair;

// Set `struct_size` to sizeof the struct.
typedef struct td_function_spec {
  size_t struct_size;
  const td_signature *signature;
  const td_function_node *nodes;
  size_t node_count;
  const td_name_pair *rets; // Each output's name, and its value. For td_build_function alone.
  size_t ret_count;
  td_names control_rets; // The nodes that must run even if no output depends on them.
} td_function_spec;

// Makes a FunctionDef as FunctionDefHelper::Create does. An `arg`, or the value of an output, is
// written as a FunctionDef has it: `x` for an input, and `node:output:index` for a node's result.
// An op that is stateful, or that the registry lacks, makes the function stateful.
TD_API TD_MUST_USE td_code td_build_function(const td_registry *registry, td_allocator *allocator,
                                             const td_function_spec *spec,
                                             td_serialized *out_function_def, td_error *error);

// Makes a FunctionDef as FunctionDefHelper::Define does. An `arg`, and each of the signature's
// outputs, is the name of an input or one in the `ret` of an earlier node. Every op must be in the
// registry, or it fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_define_function(const td_registry *registry, td_allocator *allocator,
                                              const td_function_spec *spec,
                                              td_serialized *out_function_def, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
