// Works out a version's digest from its data as that passes by, in order and cut anywhere.
#ifndef TD_STORE_DELTAS_HASHER_H
#define TD_STORE_DELTAS_HASHER_H

#include "delta/digest.h"
#include "tensor/boxes.h"

typedef struct td_hasher td_hasher;

// The hasher borrows the bundle, and reads only its description.
TD_MUST_USE td_code td_hasher_create(const td_bundle *bundle, td_allocator *allocator,
                                     td_hasher **out_hasher, td_error *error);

// Accepts NULL.
void td_hasher_destroy(td_hasher *hasher);

// `data` must be no more than is left.
void td_hasher_add(td_hasher *hasher, td_span data);

// Passes the next block, whose digest is known. None of it may have been added.
void td_hasher_add_block(td_hasher *hasher, td_digest digest);

// The part of the bundle's data that some block covers.
typedef struct td_block_range {
  uint64_t start;
  uint64_t end;
} td_block_range;

// Gives the block that the next byte is in. Some data must be left.
td_block_range td_hasher_next_block(const td_hasher *hasher);

// Call it once all the data has passed.
td_digest td_hasher_result(const td_hasher *hasher);

// A bundle remembers its digest, if there is the memory for that.
bool td_bundle_recall_digest(const td_bundle *bundle, td_digest *out_digest);
void td_bundle_remember_digest(td_bundle *bundle, td_digest digest);

// The sum of the terms for a bundle's tensors, to which those of its blocks are to be added.
td_digest td_bundle_tensor_terms(const td_bundle *bundle);
td_digest td_bundle_block_term(const td_bundle *bundle, td_slice block, td_digest digest);

#endif
