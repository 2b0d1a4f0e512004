// An account is the count of the bytes under one prefix. The store has one for each prefix that a
// quota names, and its lock guards them.
#ifndef TD_STORE_ACCOUNT_H
#define TD_STORE_ACCOUNT_H

#include <bsd/sys/tree.h>

#include "device/device.h"

typedef struct td_account {
  RB_ENTRY(td_account) node;
  struct td_account
      *parent; // The account of the longest prefix that this one's starts with, or NULL.
  size_t references;
  uint64_t kept; // The charges of the versions and the items.
  uint64_t held; // By the sends in flight.
  size_t length;
  const char *prefix;
} td_account;

// Starts zeroed.
typedef struct td_accounts {
  RB_HEAD(td_account_tree, td_account) tree;
  // The accounts on either side of the last name that was looked for, or NULL past an end. Names
  // tend to come in runs, so these spare most searches.
  td_account *before;
  td_account *after;
} td_accounts;

// Gives the prefix's account, which is counted from the index if it is new. NULL means
// TD_RESOURCE_EXHAUSTED.
td_account *td_account_acquire(td_store *store, const char *prefix, td_error *error);
void td_account_release(td_store *store, td_account *account);

bool td_account_covers(const td_account *account, const char *name);

// What a bundle counts for on this device: its data and its description.
uint64_t td_charge_of(const td_bundle *bundle, const td_device *device);

void td_accounts_add(td_accounts *accounts, const td_bundle *bundle, bool is_kept);

// Call it whenever the store begins or ceases to keep a version or an item.
static inline void td_accounts_count(td_accounts *accounts, const td_bundle *bundle, bool is_kept) {
  if (!RB_EMPTY(&accounts->tree)) td_accounts_add(accounts, bundle, is_kept);
}

#endif
