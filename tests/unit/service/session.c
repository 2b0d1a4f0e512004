#include "service/session.h"

#include <string.h>

#include "tensord/encoder.h"
#include "tests/support/unit.h"

#define FETCH_A                                                                                    \
  "04"                                                                                             \
  "0000000000000005"                                                                               \
  "0a030a0161"

struct fixture {
  td_service service;
  td_meter meter;
  td_peer peer;
  td_job *job;
  td_session *session;
  td_bytes input;
  td_bytes output;
};

static bool is_never_gone(td_peer *peer) {
  (void)peer;
  return false;
}

static td_credentials ignore_token(td_span token) {
  (void)token;
  return (td_credentials){0};
}

static td_code admit_all(td_peer *peer, td_credentials *credentials, td_error *error) {
  (void)peer;
  (void)error;
  credentials->principal = &td_trusted_peer;
  return TD_OK;
}

static void start_job(td_peer *peer, td_job *job) {
  ((struct fixture *)((char *)peer - offsetof(struct fixture, peer)))->job = job;
}

static void start_anew(struct fixture *self) {
  td_session_destroy(self->session);
  assert_ok(
      td_session_create(&self->service, &self->peer, (td_span){0}, &self->session, &last_error));
}

static int setup(void **state) {
  static const td_peer_ops ops = {.is_gone = is_never_gone,
                                  .make_credentials = ignore_token,
                                  .admit = admit_all,
                                  .start_job = start_job};
  static td_metrics metrics;
  struct fixture *self = *state = test_calloc(1, sizeof *self);
  self->peer = (td_peer){.ops = &ops, .meter = &self->meter};
  self->service.metrics = &metrics;
  assert_ok(td_pool_create(POOL_LIMIT, &self->service.pool, &last_error));
  td_store_options options = {.struct_size = sizeof options, .pool = self->service.pool};
  assert_ok(td_store_create(&options, &self->service.store, &last_error));
  start_anew(self);
  return 0;
}

static int teardown(void **state) {
  struct fixture *self = *state;
  td_session_destroy(self->session);
  td_store_destroy(self->service.store);
  td_bytes_fini(&self->input);
  td_bytes_fini(&self->output);
  pool_teardown((void **)&self->service.pool);
  test_free(self);
  return 0;
}

static td_code collect(void *bytes, const void *data, size_t size, td_error *error) {
  return td_bytes_append(bytes, data, size, error);
}

static void append_send(td_bytes *input, const char *name, const char *device, size_t size) {
  td_tensor *tensor = filled_tensor(NULL, size, 0xab);
  td_view view = td_tensor_view(tensor);
  td_send send = {
      .struct_size = sizeof send, .name = name, .device = device, .tensors = &view, .count = 1};
  assert_ok(td_encode_send(&send, collect, input, &last_error));
  td_tensor_release(tensor);
}

// Plays the event loop, moving at most `step` bytes at a time, until nothing is left to do.
static void pump(struct fixture *self, size_t step) {
  for (size_t done = 0;;) {
    unsigned wants = td_session_wants(self->session);
    td_job *job = self->job;
    self->job = NULL;
    if (job) {
      job->run(job->subject);
      job->done(job->subject);
      td_session_resume(self->session);
    } else if (wants & TD_WANTS_INPUT && done < self->input.size) {
      size_t size = td_min(step, self->input.size - done);
      td_session_receive(self->session, self->input.data + done, size);
      done += size;
    } else if (wants & TD_WANTS_OUTPUT) {
      td_span spans[TD_OUTBOX_SPANS];
      td_session_output(self->session, spans);
      td_span next = spans[spans[0].size == 0];
      append(&self->output, next.data, td_min(step, next.size));
      td_session_wrote(self->session, td_min(step, next.size));
    } else {
      return;
    }
  }
}

static td_code take_reply(td_span *output) {
  assert_true(output->size >= 5 && output->data[0] == 0);
  td_span reply = td_span_take(output, 5 + td_load_big_endian(output->data + 1, 4));
  return td_decode_reply(reply.data + 5, reply.size - 5, NULL, &last_error);
}

static void test_a_conversation_is_the_same_however_it_is_split(void **state) {
  struct fixture *self = *state;
  append_send(&self->input, "a", NULL, 70000);
  append_send(&self->input, "a", "GPU:0", 70000);
  append_hex(&self->input, "0e"
                           "0000000000000002"
                           "ffff" FETCH_A "00"
                           "00000000");
  for (size_t step = 1; step < 400000; step = 3 * step + 1) {
    self->output.size = 0;
    pump(self, step);
    td_span output = {self->output.data, self->output.size};
    assert_ok(take_reply(&output));
    assert_fails(take_reply(&output), TD_INVALID_ARGUMENT, "unknown device");
    assert_fails(take_reply(&output), TD_UNIMPLEMENTED, "type 14");
    assert_ok(take_reply(&output));
    assert_memory_equal(td_span_take(&output, 9).data, "\5\0\0\0\0\0\1\x11\x70", 9);
    for (size_t i = 0; i < 70000; i++)
      assert_int_equal(*td_span_take(&output, 1).data, 0xab);
    assert_ok(take_reply(&output));
    assert_int_equal(output.size, 0);
    assert_int_equal(td_session_wants(self->session), TD_WANTS_INPUT);
  }
}

static void test_unread_replies_stop_the_input(void **state) {
  struct fixture *self = *state;
  append_send(&self->input, "a", NULL, 10000);
  for (size_t i = 0; i < 2000; i++)
    append_hex(&self->input, FETCH_A);
  td_session_receive(self->session, self->input.data, self->input.size);
  assert_int_equal(td_session_wants(self->session),
                   TD_WANTS_OUTPUT | TD_WANTS_PROGRESS | TD_WANTS_RELIEF);
  assert_true(td_pool_used(self->service.pool) < 2 * TD_MIB);

  self->input.size = 0;
  pump(self, SIZE_MAX);
  assert_in_range(self->output.size, 2000 * 10000, 2000 * 10200);
}

static void test_a_send_that_is_cut_anywhere_stores_nothing(void **state) {
  struct fixture *self = *state;
  append_send(&self->input, "a", NULL, 30);
  while (--self->input.size > 0) {
    self->output.size = 0;
    pump(self, SIZE_MAX);
    td_session_end_input(self->session);
    pump(self, SIZE_MAX);
    assert_int_equal(td_session_wants(self->session), TD_WANTS_CLOSE);
    assert_fails(take_reply(&(td_span){self->output.data, self->output.size}), TD_INVALID_ARGUMENT,
                 "cut short");
    assert_int_equal(td_store_get(self->service.store, "a", &(td_bundle *){NULL}, NULL),
                     TD_NOT_FOUND);
    start_anew(self);
  }
}

static void test_damaged_input_always_gets_an_answer(void **state) {
  struct fixture *self = *state;
  uint64_t seed = 4;
  for (size_t round = 0; round < 10000; round++) {
    self->input.size = self->output.size = 0;
    append_send(&self->input, "a", "CPU:0", 3);
    append_hex(&self->input, FETCH_A);
    self->input.data[random_below(&seed, self->input.size)] = (uint8_t)random_below(&seed, 256);
    pump(self, 1 + random_below(&seed, 64));
    if (td_session_wants(self->session) & TD_WANTS_INPUT) td_session_end_input(self->session);
    pump(self, SIZE_MAX);
    assert_true(self->output.size >= 5);
    assert_int_equal(td_session_wants(self->session), TD_WANTS_CLOSE);
    start_anew(self);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(test_a_conversation_is_the_same_however_it_is_split, setup,
                                      teardown),
      cmocka_unit_test_setup_teardown(test_unread_replies_stop_the_input, setup, teardown),
      cmocka_unit_test_setup_teardown(test_a_send_that_is_cut_anywhere_stores_nothing, setup,
                                      teardown),
      cmocka_unit_test_setup_teardown(test_damaged_input_always_gets_an_answer, setup, teardown),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
