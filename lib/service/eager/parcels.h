// Where the tensors that a _Send has sent meet those who ask for them. Either may come first. A
// receiver names no context, so there is one table for all.
#ifndef TD_SERVICE_EAGER_PARCELS_H
#define TD_SERVICE_EAGER_PARCELS_H

#include <bsd/sys/tree.h>
#include <pthread.h>

#include "graph/rendezvous.h"
#include "service/metrics.h"

typedef struct td_label {
  RB_ENTRY(td_label) link;
  int64_t step_id;
  const char *key;
  uint64_t serial; // Those with the same step and key are served in order.
} td_label;

// It belongs to the receiver, who sets all but `is_waiting`, and keeps it and its key until it has
// arrived or been withdrawn.
typedef struct td_parcel_claim {
  td_label label;
  td_arrival *arrive; // It is called under the table's lock.
  void *subject;
  bool is_waiting;
} td_parcel_claim;

typedef struct td_parcels {
  td_allocator *allocator;
  td_counter count; // Of the tensors that nobody has asked for yet.
  // Each function below but the first must be called under this. It guards the steps too, which
  // must change together with the table.
  pthread_mutex_t lock;
  uint64_t serial;
  RB_HEAD(td_labels, td_label) parcels;
  struct td_labels claims;
} td_parcels;

void td_parcels_init(td_parcels *parcels, td_allocator *allocator);

// Retains the tensor, which is dead if it is NULL. `owner` is what td_parcels_drop knows it
// by.
TD_MUST_USE td_code td_parcels_post(td_parcels *parcels, const void *owner, int64_t step_id,
                                    const char *key, td_tensor *tensor, td_error *error);

void td_parcels_claim(td_parcels *parcels, td_parcel_claim *claim);

// Returns whether it was waiting.
bool td_parcels_withdraw(td_parcels *parcels, td_parcel_claim *claim);

// Drops the step's tensors, and fails its claims.
void td_parcels_end_step(td_parcels *parcels, int64_t step_id, td_code code, const td_error *cause);

// Drops those of the owner's tensors whose keys are unwanted, or all if `is_unwanted` is NULL.
typedef bool td_key_test(const void *subject, const char *key);
void td_parcels_drop(td_parcels *parcels, const void *owner, td_key_test *is_unwanted,
                     const void *subject);

#endif
