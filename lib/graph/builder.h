// The part of the function builder that graphs need too.
#ifndef TD_GRAPH_BUILDER_H
#define TD_GRAPH_BUILDER_H

#include "base/arena.h"
#include "graph/def.h"
#include "tensord/builder.h"

// What td_build_node serializes. It needs nothing of the original.
TD_MUST_USE td_code td_node_def_build(const td_function_node *node, td_arena *arena,
                                      td_node_def *out_def, td_error *error);

#endif
