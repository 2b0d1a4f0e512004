// A change that is under way when the store is saved.
#include "store/restart/saving.h"

#include "store/internal.h"
#include "tests/support/folder.h"
#include "tests/support/unit.h"

static td_store *open_store(td_pool *pool, const char *folder) {
  td_store *store;
  td_store_options options = {.struct_size = sizeof options, .pool = pool, .state_dir = folder};
  assert_ok(td_store_create(&options, &store, &last_error));
  return store;
}

// A change lets go of the store's lock to prepare, so the whole of a save may come first.
static void test_a_change_that_a_save_overtakes_leaves_the_snapshot(void **state) {
  td_pool *pool;
  assert_ok(td_pool_create(POOL_LIMIT, &pool, &last_error));
  td_store *store = open_store(pool, *state);
  td_tensor *tensor = filled_tensor(td_pool_allocator(pool), 100, 7);
  td_put put = {.struct_size = sizeof put, .name = "kept", .tensors = &tensor, .count = 1};
  assert_ok(td_store_put(store, &put, NULL, &last_error));
  td_tensor_release(tensor);
  assert_ok(td_store_save(store, &last_error));
  assert_fails(td_saving_prepare(store, 1 << 20, true, &last_error), TD_UNAVAILABLE, "closed");
  td_store_destroy(store);

  store = open_store(pool, *state);
  td_bundle *kept;
  assert_ok(td_store_get(store, "kept", &kept, &last_error));
  td_bundle_release(kept);
  td_store_destroy(store);
  td_pool_destroy(pool);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      folder_test(test_a_change_that_a_save_overtakes_leaves_the_snapshot),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
