// TensorFlow's definitions of ops, nodes and functions, as plain data in an arena.
#ifndef TD_GRAPH_DEF_H
#define TD_GRAPH_DEF_H

#include "tensord/attr.h"

// One input or output. It has a `type`, a `type_attr` or a `type_list_attr`; the names that it
// lacks are NULL.
typedef struct td_arg_def {
  const char *name;
  td_dtype type;
  const char *type_attr;
  const char *number_attr; // It is a list of this many tensors of one type.
  const char *type_list_attr;
} td_arg_def;

typedef struct td_arg_defs {
  const td_arg_def *items;
  size_t count;
} td_arg_defs;

typedef struct td_attr_def {
  const char *name;
  td_attr_kind kind;
  bool is_list;
  const td_attr *default_value; // This and the next may be NULL.
  const td_attr *allowed;       // A list of types, or of strings.
  bool has_minimum;             // Of an int, or of a list's length.
  int64_t minimum;
} td_attr_def;

typedef struct td_op_def {
  const char *name;
  td_arg_defs inputs;
  td_arg_defs outputs;
  const td_attr_def *attrs;
  size_t attr_count;
  bool is_stateful;
} td_op_def;

typedef struct td_node_def {
  const char *name;
  const char *op;
  const char *device; // Empty if it has none.
  // In a function: `arg`, `arg:index`, `node:output`, `node:output:index` or `^node`.
  const char *const *inputs;
  size_t input_count;
  td_attrs attrs;
} td_node_def;

typedef struct td_binding {
  const char *name;
  const char *value;
} td_binding;

typedef struct td_function_def {
  td_op_def signature;
  const td_node_def *nodes;
  size_t node_count;
  const td_binding *rets; // Each output's name, and what a node's input would call its value.
  size_t ret_count;
  const td_binding *control_rets; // A name of no consequence, and a node that must run.
  size_t control_ret_count;
} td_function_def;

#endif
