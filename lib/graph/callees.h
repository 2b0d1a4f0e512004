// Which functions a function needs.
#ifndef TD_GRAPH_CALLEES_H
#define TD_GRAPH_CALLEES_H

#include "graph/library.h"
#include "graph/name_set.h"

// Gives the function of that name, or else NULL.
typedef td_code td_function_finder(void *subject, const char *name,
                                   const td_library_entry **out_function, td_error *error);

// The finder whose subject is a td_library.
td_function_finder td_find_in_library;

// Fills an empty set with each td_library_entry that `function` names, as an op or in an attribute,
// or that those name in their turn. Fails with TD_RESOURCE_EXHAUSTED.
TD_MUST_USE td_code td_find_callees(td_function_finder *find, void *subject,
                                    const td_function_def *function, td_arena *arena,
                                    td_name_set *callees, td_error *error);

#endif
