// A source and its relays, as a follower reads them. Each part of the input is what one connection
// brings, and the first is the feed's. Whatever is committed must have the digest that came with
// it.
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "service/follow/following.h"
#include "store/deltas/hasher.h"
#include "tests/fuzz/conversation.h"

enum { MOST_BUNDLES = 64, PATIENCE_MILLISECONDS = 20000 };

typedef struct network {
  td_connector connector;
  bell has_ended;
  pthread_mutex_t lock; // Guards the members below.
  bool has_follower;
  pthread_t follower; // The first thread to connect.
  td_span input;
} network;

struct td_uplink_stream {
  network *network;
  td_span left;
  uint64_t seed;
  bool is_feed;
};

// The linker sends the follower's pauses here. At their real length they are nearly all of a run.
void real_pause(td_following *following,
                uint64_t microseconds) __asm__("__real_td_following_pause");
void short_pause(td_following *following,
                 uint64_t microseconds) __asm__("__wrap_td_following_pause");

void short_pause(td_following *following, uint64_t microseconds) {
  real_pause(following, microseconds / 1000);
}

// The thread that reports reads no more than a status, and gets no connection.
static td_code open_stream(td_connector *connector, const td_stream_plan *plan,
                           td_uplink_stream **out_stream, char out_token[TD_MAX_TOKEN_SIZE + 1],
                           td_error *error) {
  (void)plan;
  network *self = (network *)connector;
  pthread_mutex_lock(&self->lock);
  bool is_feed = !self->has_follower;
  if (is_feed) self->follower = pthread_self();
  self->has_follower = true;
  bool is_follower = pthread_equal(self->follower, pthread_self());
  td_field part;
  bool has_part = is_follower && next_part(&self->input, &part);
  pthread_mutex_unlock(&self->lock);
  if (is_follower && !has_part) bell_ring(&self->has_ended);
  if (!has_part) return td_fail(error, TD_UNAVAILABLE, "nobody listens");
  *out_stream = td_allocate(NULL, sizeof(td_uplink_stream), error);
  assert_non_null(*out_stream);
  **out_stream = (td_uplink_stream){self, part.bytes, part.bytes.size, is_feed};
  *out_token = '\0';
  return TD_OK;
}

static td_code read_stream(td_uplink_stream *stream, void *data, size_t capacity, size_t *out_size,
                           td_error *error) {
  if (stream->left.size == 0) return td_fail(error, TD_UNAVAILABLE, "it hung up");
  *out_size = next_piece(&stream->seed, td_min(capacity, stream->left.size));
  memcpy(data, td_span_take(&stream->left, *out_size).data, *out_size);
  return TD_OK;
}

static td_code write_stream(td_uplink_stream *stream, td_span data, size_t *out_size,
                            td_error *error) {
  (void)stream, (void)error;
  *out_size = data.size;
  return TD_OK;
}

static void close_stream(td_uplink_stream *stream) {
  if (stream->is_feed) bell_ring(&stream->network->has_ended);
  td_deallocate(NULL, stream, sizeof *stream);
}

static void check_bundle(const td_bundle *bundle, td_span input) {
  td_hasher *hasher;
  assert_ok(td_hasher_create(bundle, NULL, &hasher, &last_error));
  for (size_t i = 0; i < bundle->count; i++) {
    td_view tensor = td_bundle_view(bundle, i);
    assert_sound(bundle->slots[i].tensor);
    td_hasher_add(hasher, (td_span){tensor.data, tensor.size});
  }
  td_digest digest = td_hasher_result(hasher);
  uint8_t bytes[sizeof digest];
  td_store_big_endian(bytes, sizeof digest.high, digest.high);
  td_store_big_endian(bytes + sizeof digest.high, sizeof digest.low, digest.low);
  assert_non_null(memmem(input.data, input.size, bytes, sizeof bytes));
  td_hasher_destroy(hasher);
}

static td_code check_state(void *unused, const td_follower *state) {
  (void)unused;
  last_error = state->error;
  assert_false(state->failed_at && succeeded(TD_UNKNOWN));
  return TD_OK;
}

void fuzz(td_span input) {
  conversation daemon;
  conversation_init(&daemon, td_span_of(""));
  network peers = {.connector = {open_stream, read_stream, write_stream, close_stream, 0},
                   .has_ended = BELL_INITIALIZER,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .input = input};
  td_follow_settings settings = {.sources = (const char *[]){"source:1"},
                                 .source_count = 1,
                                 .prefixes = (const char *[]){"f"},
                                 .prefix_count = 1,
                                 .name = "follower:1",
                                 .offers_relay = true};
  td_following *following = daemon.service.following;
  assert_ok(td_following_start(following, &settings, &peers.connector, &last_error));
  assert_true(bell_wait_for(&peers.has_ended, PATIENCE_MILLISECONDS));
  td_following_stop(following);
  assert_ok(td_following_visit_sources(following, check_state, NULL));
  td_bundle *bundles[MOST_BUNDLES];
  for (size_t left = td_store_list(daemon.service.store, "f", NULL, bundles, MOST_BUNDLES);
       left-- > 0;) {
    check_bundle(bundles[left], input);
    td_bundle_release(bundles[left]);
  }
  conversation_fini(&daemon);
}
