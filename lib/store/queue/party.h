// A party is one connection's, or one gRPC call's, dealings with queues: the items that it has on a
// lease, and its place in a line of waiting producers or consumers. One thread uses it at a time.
#ifndef TD_STORE_QUEUE_PARTY_H
#define TD_STORE_QUEUE_PARTY_H

#include "store/watch.h"

typedef struct td_party td_party;

TD_MUST_USE td_code td_party_create(td_store *store, td_waker waker, td_party **out_party,
                                    td_error *error);

// Returns the party's items to their queues. Its waker is not called afterwards. Accepts NULL.
void td_party_destroy(td_party *party);

// Returns false if there has been news since the last call of this. Otherwise the waker is called
// once when there is: when it is the party's turn in its line, or when its last item has left it.
bool td_party_arm(td_party *party);

// Leaves the line, if the party is in one.
void td_party_end_wait(td_party *party);

bool td_party_holds_items(td_party *party);

// Returns the size of the data of the party's items.
uint64_t td_party_held_size(td_party *party);

#endif
