// Holding a node's attributes to its op's definition. Results are in the arena, and may share with
// the arguments. A failure is TD_INVALID_ARGUMENT, or TD_RESOURCE_EXHAUSTED.
#ifndef TD_GRAPH_OP_H
#define TD_GRAPH_OP_H

#include "base/arena.h"
#include "graph/def.h"

enum { TD_MAX_NODE_TENSORS = 1 << 20 }; // The inputs of one node, or its outputs.

// Returns NULL if the op has none of that name.
const td_attr_def *td_op_find_attr(const td_op_def *op, const char *name);

// Gives exactly the op's attributes, in its order: checked, and with the defaults filled in. Those
// that it does not declare are left out, since a later TensorFlow may have added them.
TD_MUST_USE td_code td_op_resolve_attrs(const td_op_def *op, td_attrs given, td_arena *arena,
                                        td_attrs *out_attrs, td_error *error);

// Gives the number of tensors in an input or output. Returns false for a list whose length `attrs`
// does not tell.
bool td_arg_measure(const td_arg_def *arg, td_attrs attrs, uint64_t *out_length);

// Adds to `given` the attributes that the dtypes of the inputs decide.
TD_MUST_USE td_code td_op_infer_attrs(const td_op_def *op, td_attrs given,
                                      const td_dtype *input_types, size_t input_count,
                                      td_arena *arena, td_attrs *out_attrs, td_error *error);

// A node's inputs or outputs, with the lists flattened.
typedef struct td_ports {
  const td_dtype *types;
  size_t count;
  const size_t *starts; // Where each td_arg_def begins among those; and one more, the end.
} td_ports;

// `attrs` must have been resolved.
TD_MUST_USE td_code td_op_ports(td_arg_defs args, td_attrs attrs, td_arena *arena,
                                td_ports *out_ports, td_error *error);

#endif
