#include "service/eager/parcels.h"

#include <string.h>

#include "base/allocator.h"

struct parcel {
  td_label label;
  const void *owner;
  td_tensor *tensor;
  char key[];
};

static int compare(const td_label *a, const td_label *b) {
  if (a->step_id != b->step_id) return a->step_id < b->step_id ? -1 : 1;
  int order = strcmp(a->key, b->key);
  return order ? order : (a->serial > b->serial) - (a->serial < b->serial);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_labels, td_label, link, compare, __attribute__((unused)) static)

void td_parcels_init(td_parcels *parcels, td_allocator *allocator) {
  *parcels = (td_parcels){allocator, .lock = PTHREAD_MUTEX_INITIALIZER};
}

// The oldest with that key or, if that is NULL, any of the step's.
static void *first_of(struct td_labels *labels, int64_t step_id, const char *key) {
  td_label *label =
      RB_NFIND(td_labels, labels, (&(td_label){.step_id = step_id, .key = key ? key : ""}));
  return label && label->step_id == step_id && (!key || strcmp(label->key, key) == 0) ? label
                                                                                      : NULL;
}

static size_t size_for(const char *key) {
  return sizeof(struct parcel) + strlen(key) + 1;
}

static void drop(td_parcels *parcels, struct parcel *parcel) {
  RB_REMOVE(td_labels, &parcels->parcels, &parcel->label);
  parcels->count--;
  td_tensor_release(parcel->tensor);
  td_deallocate(parcels->allocator, parcel, size_for(parcel->key));
}

bool td_parcels_withdraw(td_parcels *parcels, td_parcel_claim *claim) {
  if (!claim->is_waiting) return false;
  RB_REMOVE(td_labels, &parcels->claims, &claim->label);
  claim->is_waiting = false;
  return true;
}

td_code td_parcels_post(td_parcels *parcels, const void *owner, int64_t step_id, const char *key,
                        td_tensor *tensor, td_error *error) {
  td_parcel_claim *claim = first_of(&parcels->claims, step_id, key);
  if (claim) {
    td_parcels_withdraw(parcels, claim);
    claim->arrive(claim->subject, TD_OK, tensor, NULL);
    return TD_OK;
  }
  struct parcel *parcel = td_allocate(parcels->allocator, size_for(key), error);
  if (!parcel) return TD_RESOURCE_EXHAUSTED;
  *parcel = (struct parcel){{.step_id = step_id, .key = parcel->key, .serial = ++parcels->serial},
                            owner,
                            td_tensor_retain(tensor)};
  memcpy(parcel->key, key, strlen(key) + 1);
  RB_INSERT(td_labels, &parcels->parcels, &parcel->label);
  parcels->count++;
  return TD_OK;
}

void td_parcels_claim(td_parcels *parcels, td_parcel_claim *claim) {
  struct parcel *parcel = first_of(&parcels->parcels, claim->label.step_id, claim->label.key);
  claim->is_waiting = !parcel;
  if (parcel) {
    claim->arrive(claim->subject, TD_OK, parcel->tensor, NULL);
    drop(parcels, parcel);
  } else {
    claim->label.serial = ++parcels->serial;
    RB_INSERT(td_labels, &parcels->claims, &claim->label);
  }
}

void td_parcels_end_step(td_parcels *parcels, int64_t step_id, td_code code,
                         const td_error *cause) {
  for (struct parcel *parcel; (parcel = first_of(&parcels->parcels, step_id, NULL));)
    drop(parcels, parcel);
  for (td_parcel_claim *claim; (claim = first_of(&parcels->claims, step_id, NULL));) {
    td_parcels_withdraw(parcels, claim);
    claim->arrive(claim->subject, code, NULL, cause);
  }
}

void td_parcels_drop(td_parcels *parcels, const void *owner, td_key_test *is_unwanted,
                     const void *subject) {
  for (td_label *at = RB_MIN(td_labels, &parcels->parcels), *next; at; at = next) {
    next = RB_NEXT(td_labels, &parcels->parcels, at);
    if (((struct parcel *)at)->owner == owner && (!is_unwanted || is_unwanted(subject, at->key)))
      drop(parcels, (struct parcel *)at);
  }
}
