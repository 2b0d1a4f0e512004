// The bundles that the load moves.
#ifndef TD_TESTS_BENCH_PEERS_WORK_H
#define TD_TESTS_BENCH_PEERS_WORK_H

#include "tests/bench/peers/peer.h"

// Both hold random bytes. Bundles made from one of these, by bundle_copy, share its data.
struct bundle bundle_of_size(size_t size);

// GPT-2's 160 tensors, with each of their sizes divided by `shrink`.
struct bundle bundle_of_model(size_t shrink);

struct bundle bundle_copy(const struct bundle *bundle, unsigned number);

#endif
