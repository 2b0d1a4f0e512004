// Serializing definitions. Their attributes must be as they are read or built: well formed, nested
// at most TD_MAX_ATTR_NESTING deep, and with no tensor that is a view.
#ifndef TD_GRAPH_DEF_WRITE_H
#define TD_GRAPH_DEF_WRITE_H

#include "base/span.h"
#include "graph/def.h"
#include "tensord/builder.h"

typedef struct td_encoding {
  uint8_t *data; // NULL while the message is only being measured.
  size_t size;
} td_encoding;

// Calls `put` twice, to measure and then to write. Fails with TD_RESOURCE_EXHAUSTED.
TD_MUST_USE td_code td_serialize(td_allocator *allocator,
                                 void (*put)(td_encoding *out, const void *subject),
                                 const void *subject, td_serialized *out_message, td_error *error);

// The first leaves out a zero.
void td_emit_number(td_encoding *out, uint32_t field, uint64_t value);
void td_emit_bytes(td_encoding *out, uint32_t field, td_span bytes);

// What is put between these two is a nested message. The second takes what the first returned.
size_t td_emit_begin(td_encoding *out, uint32_t field);
void td_emit_end(td_encoding *out, size_t start);

// The fields of a TensorShapeProto.
void td_emit_shape(td_encoding *out, const td_attr_value *value);

// The fields of a TensorProto.
void td_emit_tensor(td_encoding *out, const td_view *view);

// The fields of a NodeDef, from a td_node_def; and of a FunctionDef, from a td_function_def.
void td_emit_node(td_encoding *out, const void *node_def);
void td_emit_function(td_encoding *out, const void *function_def);

#endif
