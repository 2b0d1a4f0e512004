// Serializing definitions. Their attributes must be as they are read or built: well formed, nested
// at most TD_MAX_ATTR_NESTING deep, and with no tensor that is a view.
#ifndef TD_GRAPH_DEF_WRITE_H
#define TD_GRAPH_DEF_WRITE_H

#include "codec/emit.h"
#include "graph/def.h"
#include "tensord/builder.h"

// Calls `put` twice, to measure and then to write. Fails with TD_RESOURCE_EXHAUSTED.
TD_MUST_USE td_code td_serialize(td_allocator *allocator,
                                 void (*put)(td_encoding *out, const void *subject),
                                 const void *subject, td_serialized *out_message, td_error *error);

// The fields of a TensorShapeProto.
void td_emit_shape(td_encoding *out, const td_attr_value *value);

// The fields of a TensorProto.
void td_emit_tensor(td_encoding *out, const td_view *view);

// The fields of a NodeDef, from a td_node_def; and of a FunctionDef, from a td_function_def.
void td_emit_node(td_encoding *out, const void *node_def);
void td_emit_function(td_encoding *out, const void *function_def);

#endif
