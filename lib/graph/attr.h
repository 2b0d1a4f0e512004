// Comparing, copying and showing attributes.
#ifndef TD_GRAPH_ATTR_H
#define TD_GRAPH_ATTR_H

#include "base/arena.h"
#include "base/text.h"
#include "graph/def.h"

enum {
  TD_MAX_ATTRS = 1024
}; // Of a node or a signature, with those nested. They are found by a plain search.

// As a signature spells it: "int", "list(type)".
td_phrase td_attr_type_name(td_attr_kind kind, bool is_list);

// Their order does not matter.
bool td_attrs_equal(td_attrs a, td_attrs b);

// A copy that needs nothing of the original. A tensor's view becomes a serialized TensorProto.
TD_MUST_USE td_code td_attrs_copy(td_attrs attrs, td_arena *arena, td_attrs *out_attrs,
                                  td_error *error);

// Replaces each placeholder, inside function attributes too, by its value in `bindings`. The result
// may share with both.
TD_MUST_USE td_code td_attrs_substitute(td_attrs attrs, td_attrs bindings, td_arena *arena,
                                        td_attrs *out_attrs, td_error *error);

// A dtype's name, or for one that we lack, its number.
td_phrase td_dtype_text(td_dtype dtype);

#endif
