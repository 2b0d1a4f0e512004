#include "store/account.h"

#include <string.h>

#include "base/assert.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "store/internal.h"

static int compare(const td_account *a, const td_account *b) {
  return strcmp(a->prefix, b->prefix);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_account_tree, td_account, node, compare, __attribute__((unused)) static)

bool td_account_covers(const td_account *account, const char *name) {
  return strncmp(name, account->prefix, account->length) == 0;
}

uint64_t td_charge_of(const td_bundle *bundle, const td_device *device) {
  enum { PER_BUNDLE = 128, PER_TENSOR = 64, PER_FILE = 4096 };
  uint64_t charge = td_round_up(td_max(bundle->size, 1), device->unit) +
                    td_bundle_allocated_size(bundle) + PER_BUNDLE;
  if (td_device_has_files(device)) charge += PER_FILE; // The least that a header takes.
  for (size_t i = 0; i < bundle->count; i++)
    charge += PER_TENSOR + td_bundle_view(bundle, i).rank * sizeof(int64_t);
  return charge;
}

static void find_neighbours(td_accounts *accounts, const char *name) {
  accounts->before = accounts->after = NULL;
  for (td_account *at = RB_ROOT(&accounts->tree); at;) {
    bool is_before = strcmp(at->prefix, name) <= 0;
    *(is_before ? &accounts->before : &accounts->after) = at;
    at = is_before ? RB_RIGHT(at, node) : RB_LEFT(at, node);
  }
}

// Returns the account of the longest prefix of `name`. That is the last account which does not sort
// after the name, or else one of its parents.
static td_account *find_innermost(td_accounts *accounts, const char *name) {
  const td_account *before = accounts->before;
  const td_account *after = accounts->after;
  if ((!before && !after) || (before && strcmp(before->prefix, name) > 0) ||
      (after && strcmp(after->prefix, name) <= 0))
    find_neighbours(accounts, name);
  td_account *found = accounts->before;
  while (found && !td_account_covers(found, name))
    found = found->parent;
  return found;
}

TD_NOINLINE void td_accounts_add(td_accounts *accounts, const td_bundle *bundle, bool is_kept) {
  td_account *found = find_innermost(accounts, td_bundle_name(bundle));
  if (!found) return;
  uint64_t charge = td_charge_of(bundle, bundle->device);
  for (; found; found = found->parent)
    found->kept += is_kept ? charge : -charge;
}

// The accounts that lie within another one come straight after it.
static void reparent_within(td_account *outer, const td_account *from, td_account *to) {
  for (td_account *at = RB_NEXT(td_account_tree, , outer);
       at && td_account_covers(outer, at->prefix); at = RB_NEXT(td_account_tree, , at)) {
    if (at->parent == from) at->parent = to;
  }
}

static bool count_item(void *account, td_bundle **item) {
  ((td_account *)account)->kept += td_charge_of(*item, (*item)->device);
  return true;
}

static void count_kept(td_store *store, td_account *account) {
  td_queues_visit_items(store, account->prefix, &(td_item_cursor){0}, count_item, account);
  for (td_entry *at = td_index_seek(&store->index, account->prefix, "");
       at && td_account_covers(account, td_bundle_name(at->current)); at = td_index_next(at)) {
    const td_bundle *bundle;
    for (size_t age = 0; (bundle = td_entry_at(at, age)); age++)
      account->kept += td_charge_of(bundle, bundle->device);
  }
}

td_account *td_account_acquire(td_store *store, const char *prefix, td_error *error) {
  TD_ASSERT(td_is_locked(&store->lock));
  td_accounts *accounts = &store->room.accounts;
  size_t length = strlen(prefix);
  td_account *outer = find_innermost(accounts, prefix);
  if (outer && outer->length == length) {
    outer->references++;
    return outer;
  }
  td_account *made = td_allocate(NULL, sizeof *made + length + 1, error);
  if (!made) return NULL;
  *made = (td_account){
      .references = 1, .length = length, .prefix = memcpy(made + 1, prefix, length + 1)};
  RB_INSERT(td_account_tree, &accounts->tree, made);
  accounts->before = accounts->after = NULL;
  made->parent = outer;
  reparent_within(made, outer, made);
  count_kept(store, made);
  return made;
}

void td_account_release(td_store *store, td_account *account) {
  TD_ASSERT(td_is_locked(&store->lock));
  td_accounts *accounts = &store->room.accounts;
  if (--account->references > 0) return;
  TD_ASSERT(account->held == 0);
  reparent_within(account, account, account->parent);
  RB_REMOVE(td_account_tree, &accounts->tree, account);
  accounts->before = accounts->after = NULL;
  td_deallocate(NULL, account, sizeof *account + account->length + 1);
}
