// A tie is a further name for one of a bundle's tensors. It is an entry of the bundle's metadata,
// so whatever carries metadata carries it: the key is "tied:NAME", and the value "PLACE TENSOR".
// PLACE is where NAME stands, from 0, among all the names of the bundle's tensors and ties.
//
// The entry has no effect if a tensor has the name NAME, or none has the name TENSOR.
#ifndef TD_TENSOR_TIES_H
#define TD_TENSOR_TIES_H

#include "base/memory/arena.h"
#include "tensord/view.h"

#define TD_TIE_PREFIX "tied:"

typedef struct td_tie {
  const char *name;
  uint32_t place;
  const char *tensor;
} td_tie;

// Returns false unless the entry has the form of a tie. The result points into the entry.
bool td_tie_parse(td_metadata entry, td_tie *out_tie);

// The entry's text is in the arena.
TD_MUST_USE td_code td_tie_format(td_tie tie, td_arena *arena, td_metadata *out_entry,
                                  td_error *error);

#endif
