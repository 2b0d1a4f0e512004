// The files that a stop saves: the CPU bundles, or with a digit first the removals. Whatever loads
// must be sound, and must save and load again.
#include <ctype.h>

#include "tensor/bundle.h"
#include "tensord/store.h"
#include "tests/fuzz/any_checksum.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_BUNDLES = 64 };

static td_code open_store(td_store **out_store) {
  td_path folder = fuzz_path("");
  td_store_options options = {.struct_size = sizeof options,
                              .pool = fuzz_pool(),
                              .cpu_devices = 2,
                              .state_dir = folder.text};
  return td_store_create(&options, out_store, &last_error);
}

// Returns the size of the data of the name's versions that never expire.
static uint64_t check_history(td_store *store, const char *name) {
  td_bundle *versions[MOST_BUNDLES];
  uint64_t size = 0;
  size_t count = td_store_history(store, name, versions, MOST_BUNDLES);
  for (size_t age = 0; age < count; age++) {
    assert_true(age < versions[0]->keep);
    assert_true(age == 0 || versions[age]->version < versions[age - 1]->version);
    for (size_t i = 0; i < td_bundle_count(versions[age]); i++)
      assert_sound(versions[age]->slots[i].tensor);
    size += versions[0]->expires || versions[age]->expires ? 0 : versions[age]->size;
  }
  while (count > 0)
    td_bundle_release(versions[--count]);
  return size;
}

static uint64_t check_bundles(td_store *store) {
  td_bundle *bundles[MOST_BUNDLES];
  uint64_t size = 0;
  for (size_t left = td_store_list(store, NULL, NULL, bundles, MOST_BUNDLES); left-- > 0;) {
    size += check_history(store, td_bundle_name(bundles[left]));
    td_bundle_release(bundles[left]);
  }
  return size;
}

// The snapshot is written again only after a change.
static bool change_and_save(td_store *store) {
  td_put put = {.struct_size = sizeof put, .name = "changed", .if_absent = true};
  return succeeded(td_store_put(store, &put, NULL, &last_error)) &&
         succeeded(td_store_save(store, &last_error));
}

void fuzz(td_span input) {
  bool is_text = input.size > 0 && isdigit(input.data[0]);
  fuzz_file(is_text ? "removals" : "cpu.snapshot", input);
  td_store *store;
  if (!succeeded(open_store(&store))) return;
  uint64_t size = check_bundles(store);
  bool is_saved = change_and_save(store);
  td_store_destroy(store);
  if (!is_saved) return;
  assert_int_equal(open_store(&store), TD_OK);
  assert_int_equal(check_bundles(store), size);
  td_store_destroy(store);
}
