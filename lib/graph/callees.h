// Which functions a function needs.
#ifndef TD_GRAPH_CALLEES_H
#define TD_GRAPH_CALLEES_H

#include "graph/library.h"
#include "graph/name_set.h"

// Fills an empty set with each td_library_entry that `function` names, as an op or in an attribute,
// or that those name in their turn. Fails with TD_RESOURCE_EXHAUSTED.
TD_MUST_USE td_code td_find_callees(td_library *library, const td_function_def *function,
                                    td_arena *arena, td_name_set *callees, td_error *error);

#endif
