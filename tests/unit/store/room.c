// Compaction beside readers, and quotas' counts held to a recount.
#include "store/room.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/text.h"
#include "store/internal.h"
#include "store/quota.h"
#include "store/watch.h"
#include "tensor/tensor.h"
#include "tests/support/unit.h"

enum { COUNT = 12000, STRIDE = 19, HOUR_MS = 3600000 };

// Each kind has small blocks of its own. STRIDE is coprime with their number, so all kinds stay.
enum kind { PLAIN, DESCRIBED, EXPIRING, EVICTABLE, HISTORY, SHARED, RESHAPED, KINDS };

struct name {
  char text[64];
};

static struct name name_of(size_t number, const char *suffix) {
  struct name name;
  snprintf(name.text, sizeof name.text, "%0*zu%s", (int)(6 + number % 3 * 16), number, suffix);
  return name;
}

static size_t size_of(size_t number) {
  static const size_t sizes[] = {1, 100, 1024, 3000, 8192};
  return sizes[number % TD_COUNT_OF(sizes)];
}

static td_store *create_store(td_pool *pool) {
  td_store *store;
  td_store_options options = {.struct_size = sizeof options, .pool = pool};
  assert_ok(td_store_create(&options, &store, &last_error));
  return store;
}

static td_code place(td_store *store, td_bundle_parts parts, td_tensor *tensor, td_terms terms) {
  parts.tensors = &tensor;
  parts.count = 1;
  terms.may_block = true;
  return td_store_place(store, NULL, &parts, terms, &(td_commit){0}, &last_error);
}

static void put(td_store *store, td_pool *pool, size_t number) {
  enum kind kind = number % KINDS;
  struct name name = name_of(number, "");
  td_bundle_parts parts = {.name = name.text,
                           .metadata = &(td_metadata){"name", name.text},
                           .metadata_count = kind == DESCRIBED};
  td_terms terms = {.evictable = kind == EVICTABLE,
                    .keep = kind == HISTORY ? 2 : 1,
                    .ttl_ms = kind == EXPIRING ? HOUR_MS : 0};
  for (size_t i = 0; i < terms.keep; i++) {
    td_tensor *tensor = filled_tensor(td_pool_allocator(pool), size_of(number), (uint8_t)number);
    td_tensor *alias = NULL;
    if (kind == RESHAPED)
      assert_ok(td_tensor_reshape(tensor, 2, (int64_t[]){1, (int64_t)size_of(number)}, &alias,
                                  &last_error));
    assert_ok(place(store, parts, alias ? alias : tensor, terms));
    struct name twin = name_of(number, "+");
    if (kind == SHARED)
      assert_ok(place(store, (td_bundle_parts){.name = twin.text}, tensor, terms));
    td_tensor_release(alias);
    td_tensor_release(tensor);
  }
}

static void remove_number(td_store *store, size_t number) {
  assert_ok(td_store_remove(store, name_of(number, "").text, &last_error));
  if (number % KINDS == SHARED)
    assert_ok(td_store_remove(store, name_of(number, "+").text, &last_error));
}

static bool is_sound(const td_bundle *bundle, size_t number) {
  td_view view = td_bundle_view(bundle, 0);
  const uint8_t *data = view.data;
  size_t count;
  const td_metadata *metadata = td_bundle_metadata(bundle, &count);
  return view.size == size_of(number) && data[0] == (uint8_t)number &&
         memcmp(data, data + 1, view.size - 1) == 0 && count == (number % KINDS == DESCRIBED) &&
         (count == 0 || strcmp(metadata->value, name_of(number, "").text) == 0);
}

static bool has_sound_history(td_store *store, size_t number) {
  td_bundle *versions[2];
  size_t count = td_store_history(store, name_of(number, "").text, versions, 2);
  bool is_whole = count == (number % KINDS == HISTORY ? 2 : 1);
  for (size_t i = 0; i < count; td_bundle_release(versions[i++]))
    is_whole &= is_sound(versions[i], number);
  return is_whole;
}

struct reader {
  td_store *store;
  atomic_bool must_stop;
  size_t faults;
};

static void *read_all(void *reader) {
  struct reader *self = reader;
  do {
    for (size_t number = 0; number < COUNT; number += STRIDE)
      self->faults += !has_sound_history(self->store, number);
  } while (!self->must_stop);
  return NULL;
}

static void wake_nobody(void *unused) {
  (void)unused;
}

static size_t count_in_feed(td_watcher *watcher) {
  size_t count = 0;
  uint64_t last = 0;
  td_events events;
  do {
    assert_ok(td_watcher_read(watcher, &(td_arena){0}, &events, &last_error));
    for (size_t i = 0; i < events.count; td_bundle_release(events.items[i++].bundle), count++) {
      assert_true(events.items[i].version > last);
      last = events.items[i].version;
    }
  } while (events.has_more);
  return count;
}

static void check_sharing(td_store *store, size_t number) {
  td_bundle *pair[2];
  assert_ok(td_store_get(store, name_of(number, "").text, &pair[0], &last_error));
  assert_ok(td_store_get(store, name_of(number, "+").text, &pair[1], &last_error));
  assert_ptr_equal(td_bundle_view(pair[0], 0).data, td_bundle_view(pair[1], 0).data);
  td_bundle_release(pair[0]);
  td_bundle_release(pair[1]);
}

static void test_compaction_frees_the_slabs_of_every_kind_of_block(void **state) {
  td_pool *pool = *state;
  td_store *store = create_store(pool);
  for (size_t number = 0; number < COUNT; number++)
    put(store, pool, number);
  td_watcher *watcher;
  assert_ok(td_watcher_create(store, &(td_watch_plan){.name = "", .is_prefix = true},
                              (td_waker){wake_nobody, NULL}, &watcher, &last_error));
  size_t full = td_pool_used(pool);
  for (size_t number = 0; number < COUNT; number++) {
    if (number % STRIDE) remove_number(store, number);
  }
  assert_true(td_pool_used(pool) > full / 3);

  td_bundle *held;
  assert_ok(td_store_get(store, name_of(STRIDE, "").text, &held, &last_error));
  const void *held_data = td_bundle_view(held, 0).data;
  struct reader reader = {.store = store};
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, read_all, &reader), 0);
  td_store_free_memory(store, POOL_LIMIT - full / 4);
  reader.must_stop = true;
  pthread_join(thread, NULL);
  assert_int_equal(reader.faults, 0);
  assert_ptr_equal(td_bundle_view(held, 0).data, held_data);
  assert_true(is_sound(held, STRIDE));
  td_bundle_release(held);

  // The readers may each have kept a few slabs in use.
  assert_in_range(td_pool_scattered(pool), 0, 12 << 16);
  assert_true(td_pool_used(pool) < full / 8);
  size_t names = 0;
  for (size_t number = 0; number < COUNT; number += STRIDE) {
    assert_true(has_sound_history(store, number));
    names += number % KINDS == SHARED ? 2 : 1;
  }
  assert_int_equal(count_in_feed(watcher), names);
  td_watcher_destroy(watcher);
  for (size_t number = 0; number < COUNT; number += STRIDE)
    remove_number(store, number);
  td_store_destroy(store);
}

static void test_compaction_keeps_shared_data_shared(void **state) {
  td_pool *pool = *state;
  td_store *store = create_store(pool);
  for (size_t number = SHARED; number < COUNT; number += KINDS)
    put(store, pool, number);
  for (size_t number = SHARED; number < COUNT; number += KINDS) {
    if (number % 3) remove_number(store, number);
  }
  size_t before = td_pool_used(pool);
  td_store_free_memory(store, POOL_LIMIT - before);
  assert_true(td_pool_used(pool) < before * 2 / 3);
  for (size_t number = SHARED; number < COUNT; number += KINDS) {
    if (number % 3 == 0) check_sharing(store, number);
  }
  td_store_destroy(store);
}

static void *compact(void *store) {
  td_store *self = store;
  pthread_mutex_lock(&self->room.memory.lock);
  td_compact(self);
  pthread_mutex_unlock(&self->room.memory.lock);
  return NULL;
}

static void free_every_other(td_allocator *allocator, void **blocks, size_t size) {
  for (size_t i = 0; i < COUNT; i += 2)
    td_deallocate(allocator, blocks[i], size);
}

// The store has none of these blocks, so a pass can move none. The store's lock holds the pass up.
static void test_room_that_is_freed_during_a_pass_is_a_gain_for_the_next(void **state) {
  enum { EARLY_SIZE = 1024, LATE_SIZE = 512 }; // A pass chooses the smaller blocks' slabs first.
  td_pool *pool = *state;
  td_allocator *allocator = td_pool_allocator(pool);
  td_store *store = create_store(pool);
  static void *early[COUNT];
  static void *late[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    assert_non_null(early[i] = td_allocate(allocator, EARLY_SIZE, NULL));
    assert_non_null(late[i] = td_allocate(allocator, LATE_SIZE, NULL));
  }
  free_every_other(allocator, early, EARLY_SIZE);
  size_t stuck = td_pool_scattered(pool);
  assert_true(stuck > 0);

  pthread_mutex_lock(&store->lock);
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, compact, store), 0);
  for (size_t i = 1; !td_pool_wants_moved(allocator, early[i], EARLY_SIZE); i = (i + 2) % COUNT)
    sched_yield();
  free_every_other(allocator, late, LATE_SIZE);
  pthread_mutex_unlock(&store->lock);
  pthread_join(thread, NULL);
  assert_int_equal(td_compaction_gain(store), td_pool_scattered(pool) - stuck);
  assert_true(td_compaction_is_due(store));

  free_every_other(allocator, early + 1, EARLY_SIZE);
  free_every_other(allocator, late + 1, LATE_SIZE);
  td_store_destroy(store);
}

// Quotas

static const char *const texts[] = {"", "a", "a/", "a/b", "a/b/c", "a/c", "aa", "b", "b/a"};

enum { TEXTS = TD_COUNT_OF(texts), QUOTAS = 6 };

struct holder {
  td_quota *quota;
  const char *prefixes[2];
};

static uint64_t recount(td_store *store, const struct holder *holder) {
  uint64_t sum = 0;
  for (size_t i = 1; i < TEXTS; i++) {
    if (!td_starts_with(texts[i], holder->prefixes[0]) &&
        !td_starts_with(texts[i], holder->prefixes[1]))
      continue;
    td_bundle *versions[3];
    size_t count = td_store_history(store, texts[i], versions, 3);
    for (size_t age = 0; age < count; td_bundle_release(versions[age++]))
      sum += td_charge_of(versions[age], versions[age]->device);
  }
  return sum;
}

static void test_nested_quotas_that_come_and_go_agree_with_a_recount(void **state) {
  td_store *store = create_store(*state);
  struct holder holders[QUOTAS] = {0};
  uint64_t seed = 21;
  for (size_t step = 0; step < 5000; step++) {
    struct holder *holder = &holders[random_below(&seed, QUOTAS)];
    const char *name = texts[1 + random_below(&seed, TEXTS - 1)];
    uint64_t action = random_below(&seed, 8);
    if (action == 0 || !holder->quota) {
      td_quota_release(holder->quota);
      for (size_t i = 0; i < 2; i++)
        holder->prefixes[i] = texts[random_below(&seed, TEXTS)];
      assert_ok(
          td_quota_create(store, "", holder->prefixes, 2, UINT64_MAX, &holder->quota, &last_error));
    } else if (action == 1) {
      (void)!td_store_remove(store, name, NULL);
    } else {
      td_tensor *tensor = filled_tensor(NULL, 1 + random_below(&seed, 100), 0);
      td_terms terms = {.keep = (uint32_t)random_below(&seed, 4), .quota = holder->quota};
      assert_ok(place(store, (td_bundle_parts){.name = name}, tensor, terms));
      td_tensor_release(tensor);
    }
    for (size_t i = 0; i < QUOTAS; i++) {
      if (holders[i].quota)
        assert_int_equal(td_quota_used(holders[i].quota), recount(store, &holders[i]));
    }
  }
  for (size_t i = 0; i < QUOTAS; i++)
    td_quota_release(holders[i].quota);
  td_store_destroy(store);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      pool_test(test_compaction_frees_the_slabs_of_every_kind_of_block),
      pool_test(test_compaction_keeps_shared_data_shared),
      pool_test(test_room_that_is_freed_during_a_pass_is_a_gain_for_the_next),
      pool_test(test_nested_quotas_that_come_and_go_agree_with_a_recount),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
