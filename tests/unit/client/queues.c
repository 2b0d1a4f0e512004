// The client library's calls on queues that Python does not make, against a real daemon.
#include "tests/support/daemon.h"
#include "tests/support/unit.h"

static td_test_daemon server;
static const uint8_t values[] = {10, 20, 30};

static int start(void **state) {
  server = td_test_daemon_start((const char *[]){"--no-gpu", NULL});
  *state = td_test_daemon_connect(&server);
  return 0;
}

static int stop(void **state) {
  td_client_close(*state);
  assert_true(td_test_daemon_stop(&server));
  return 0;
}

static td_code push_values(td_client *client, const char *queue, const td_push *push,
                           uint64_t *out_ids) {
  td_view views[3];
  td_send items[3];
  for (size_t i = 0; i < 3; i++) {
    views[i] = (td_view){.dtype = TD_UINT8, .data = &values[i], .size = 1};
    items[i] = (td_send){.struct_size = sizeof *items, queue, .tensors = &views[i], .count = 1};
  }
  return td_client_push(client, push, items, 3, out_ids, &last_error);
}

static bool copy_info(void *copy, const td_queue_info *info) {
  *(td_queue_info *)copy = *info;
  return false;
}

static td_queue_info figures(td_client *client, const char *queue) {
  td_queue_info info = {0};
  assert_ok(td_client_list_queues(client, queue, copy_info, &info, &last_error));
  return info;
}

static void test_each_pop_can_confirm_the_one_before(void **state) {
  uint64_t ids[3];
  assert_ok(push_values(*state, "a", NULL, ids));
  td_pop pop = {.struct_size = sizeof pop, .name = "a"};
  td_delivery *held = NULL;
  for (size_t i = 0; i < 3; i++) {
    td_delivery *earlier = held;
    assert_ok(td_client_pop(*state, &pop, &held, &last_error));
    td_delivery_free(earlier);
    assert_int_equal(held->lease.ids[0], ids[i]);
    assert_memory_equal(held->items[0]->tensors[0].data, &values[i], 1);
    assert_int_equal(figures(*state, "a").confirmed, i);
    pop.confirm = &held->lease;
  }
  assert_int_equal(td_client_pop(*state, &pop, &(td_delivery *){NULL}, &last_error), TD_NOT_FOUND);
  assert_int_equal(figures(*state, "a").length, 0);
  td_delivery_free(held);
}

static void test_a_batch_gives_no_id_to_an_item_that_has_failed(void **state) {
  uint64_t ids[3] = {1, 1, 1};
  assert_int_equal(push_values(*state, "b", &(td_push){.max_length = 1}, ids),
                   TD_RESOURCE_EXHAUSTED);
  assert_true(ids[0] > 1 && ids[1] == 0 && ids[2] == 0);
  assert_int_equal(figures(*state, "b").length, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_each_pop_can_confirm_the_one_before),
      cmocka_unit_test(test_a_batch_gives_no_id_to_an_item_that_has_failed),
  };
  return cmocka_run_group_tests(tests, start, stop);
}
