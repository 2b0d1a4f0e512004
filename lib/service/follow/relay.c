// The answer to a RelayRequest: a version that is committed or still arriving, and its digest.
#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "delta/block.h"
#include "device/transfer.h"
#include "service/follow/internal.h"
#include "service/requests.h"
#include "service/store/digest.h"
#include "store/deltas/workspace.h"

enum {
  HEARTBEAT_MICROSECONDS = 1000000,
  STARVED_MICROSECONDS = 10000000, // A relay that gets no data for so long gives up its followers.
  LARGEST_PIECE = 1 << 20,
};

struct relay;
typedef td_code step(struct relay *self, td_call *call, const td_framing *framing,
                     td_outbox *outbox);

struct relay {
  td_answer_driver driver;
  td_following *following;
  const Tensord__V1__RelayRequest *request;
  Tensord__V1__FetchRequest fetch; // The request's, with the offset that has been reached.
  const char *name;
  td_stripe stripe;
  step *next;
  uint64_t began;
  uint64_t spoke_at;
  td_answer answer; // Has the spool's description, or else the committed version.
  td_spool *spool;
  td_chunk *lent;    // The chunk whose bytes the outbox may still have.
  td_slices blocks;  // Stands at the end of the block that a stripe is sending.
  td_hasher *hasher; // For a committed version whose digest is not known yet.
};

static step find_version, describe_spooled, forward, send_committed, send_digest, find_digest;

static td_code go_to(struct relay *self, step *next) {
  self->next = next;
  return TD_HAS_MORE;
}

static bool is_starved(const struct relay *self) {
  return self->following->received_at + STARVED_MICROSECONDS < td_steady_now();
}

static td_code wait_for_news(struct relay *self, td_call *call, td_outbox *outbox) {
  static const Tensord__V1__Reply heartbeat = TENSORD__V1__REPLY__INIT;
  uint64_t now = td_steady_now();
  if (now - self->began > STARVED_MICROSECONDS && is_starved(self))
    return td_fail(&call->error, TD_DEADLINE_EXCEEDED,
                   "it has had no data from its own source for %d s",
                   STARVED_MICROSECONDS / 1000000);
  if (now - self->spoke_at >= HEARTBEAT_MICROSECONDS) {
    TD_TRY(td_outbox_add_message(outbox, &heartbeat.base, &call->error));
    self->spoke_at = now;
  }
  call->deadline = UINT64_MAX;
  td_code code = td_call_wait_for_name(call, TD_NEWS_FOR_RELAYS, -1);
  call->deadline = self->spoke_at + HEARTBEAT_MICROSECONDS;
  return code;
}

// Finding the version

static bool is_wanted(const struct relay *self, uint64_t version) {
  return self->fetch.if_version ? version == self->fetch.if_version
                                : version > self->fetch.newer_than;
}

// The caller holds the following's lock.
static bool has_yet_to_reach(const td_follow_source *source, const Tensord__V1__Mark *mark,
                             const char *name) {
  const td_mark *reached = td_follow_progress_find(&source->state.progress, mark->life);
  return source->state.is_connected && td_prefix_hashes_cover(&source->state.prefixes, name) &&
         (!reached || reached->position < mark->position);
}

// Gives the spool of a wanted version, or NULL. `out_may_come` says whether one is yet to begin.
static td_spool *find_spool(struct relay *self, bool *out_may_come) {
  td_following *following = self->following;
  const Tensord__V1__Mark *mark = self->fetch.if_version ? NULL : self->request->referred_at;
  td_spool *found = NULL;
  *out_may_come = false;
  pthread_mutex_lock(&following->lock);
  for (size_t i = 0; i < following->settings.source_count; i++) {
    td_spool *spool = following->sources[i].arriving;
    if (!found && spool && is_wanted(self, spool->description->version) &&
        strcmp(td_bundle_name(spool->description), self->name) == 0)
      found = td_spool_retain(spool);
    *out_may_come |= mark && has_yet_to_reach(&following->sources[i], mark, self->name);
  }
  pthread_mutex_unlock(&following->lock);
  return found;
}

static td_code find_committed(struct relay *self, td_call *call, td_bundle **out_bundle) {
  uint64_t version = self->fetch.if_version;
  td_code code = td_store_find(call->service->store, self->name, version, out_bundle, &call->error);
  if (code) return code == TD_NOT_FOUND && version ? TD_ABORTED : code;
  code = is_wanted(self, (*out_bundle)->version)
             ? td_bundle_check_known(*out_bundle, &call->error)
             : td_fail(&call->error, TD_NOT_FOUND, "bundle %s has no version above %" PRIu64,
                       td_quote(self->name).text, self->fetch.newer_than);
  if (code) td_bundle_release(*out_bundle);
  return code;
}

static bool sends_digest(const struct relay *self) {
  return !self->request->referred_at && self->stripe.number == 0;
}

static td_fingerprint note_fingerprint(const struct relay *self, td_digest digest) {
  td_bundle *bundle = self->answer.bundle;
  td_fingerprint fingerprint = td_fingerprint_of(bundle, digest);
  td_bundle_remember_digest(bundle, digest);
  if (bundle->size >= TD_DELTA_LEAST_TRANSFER_SIZE)
    td_following_note_fingerprint(self->following, bundle, fingerprint);
  return fingerprint;
}

// Takes over the bundle. The data passes through a hasher, if all of it is to pass.
static td_code begin_committed(struct relay *self, td_call *call, td_bundle *bundle) {
  td_description described = self->answer.description;
  td_answer_fini(&self->answer);
  td_answer *answer = &self->answer;
  answer->description = described;
  TD_TRY(td_answer_begin(answer, call, bundle, &self->fetch, TD_WITH_DATA));
  td_answer_keep_to_stripe(answer, self->stripe);
  td_digest digest;
  if (td_bundle_recall_digest(bundle, &digest))
    note_fingerprint(self, digest);
  else if (sends_digest(self) && self->stripe.count == 1 && self->fetch.offset == 0)
    TD_TRY(td_hasher_create(bundle, td_request_allocator(call->service, 0), &self->hasher,
                            &call->error));
  answer->hasher = self->hasher;
  return go_to(self, send_committed);
}

// Takes over the spool.
static td_code begin_spooled(struct relay *self, td_call *call, td_spool *spool) {
  self->spool = spool;
  td_bundle *description = spool->description;
  self->fetch.if_version = description->version;
  td_slices_init(&self->blocks, description, td_boxes_all(description), 0);
  TD_TRY(td_answer_begin(&self->answer, call, td_bundle_retain(description), &self->fetch,
                         TD_NO_EXTRA));
  return go_to(self, describe_spooled);
}

// A follower with another base than the spool's is better served from a committed version, with
// the deltas that suit it. The spool is looked for first, since it is listed until after the
// commit.
static td_code find_version(struct relay *self, td_call *call, const td_framing *framing,
                            td_outbox *outbox) {
  (void)framing;
  bool may_come;
  td_spool *spool = find_spool(self, &may_come);
  uint64_t base_version = self->fetch.base_version;
  if (spool && !is_starved(self) && (!base_version || base_version == spool->base_version))
    return begin_spooled(self, call, spool);
  may_come |= spool != NULL;
  td_spool_release(spool);
  td_bundle *bundle;
  td_code code = find_committed(self, call, &bundle);
  if (code == TD_OK) return begin_committed(self, call, bundle);
  return may_come ? wait_for_news(self, call, outbox) : code;
}

// Sending from a spool

static td_code describe_spooled(struct relay *self, td_call *call, const td_framing *framing,
                                td_outbox *outbox) {
  td_code code = td_answer_pump(&self->answer, call, framing, outbox);
  return code ? code : go_to(self, forward);
}

// Moves the offset past the blocks of other stripes, and returns how much may be sent from there.
static uint64_t find_own_part(struct relay *self) {
  uint64_t *offset = &self->fetch.offset;
  td_slices *blocks = &self->blocks;
  if (self->stripe.count == 1) return blocks->boxes.size - *offset;
  while (blocks->position <= *offset && td_slices_left(blocks) > 0) {
    uint64_t start = blocks->position;
    td_slices_take_block(blocks, &(td_slice){0});
    if (!td_stripe_has(self->stripe, start)) *offset = td_max(*offset, blocks->position);
  }
  return blocks->position - *offset;
}

static td_code go_on_from_commit(struct relay *self, td_call *call, td_outbox *outbox) {
  if (!td_spool_has_ended(self->spool)) return wait_for_news(self, call, outbox);
  td_bundle *bundle;
  self->fetch.needs_deltas = false;
  TD_TRY(find_committed(self, call, &bundle));
  return begin_committed(self, call, bundle);
}

static bool suits(const struct relay *self, td_spooled piece) {
  if (!piece.chunk->is_block) return true;
  if (self->fetch.encoding == TENSORD__V1__ENCODING__ENCODING_PLAIN) return false;
  return !td_delta_needs_base(piece.bytes) || self->fetch.base_version;
}

static td_code forward(struct relay *self, td_call *call, const td_framing *framing,
                       td_outbox *outbox) {
  td_chunk_release(self->lent);
  self->lent = NULL;
  uint64_t limit = td_min(find_own_part(self), LARGEST_PIECE);
  if (limit == 0) return sends_digest(self) ? go_to(self, find_digest) : TD_OK;
  td_spooled piece;
  td_code code = td_spool_read(self->spool, self->fetch.offset, limit, &piece);
  if (code == TD_WOULD_WAIT) return wait_for_news(self, call, outbox);
  if (code == TD_OK) self->lent = piece.chunk;
  if (code || !suits(self, piece)) return go_on_from_commit(self, call, outbox);
  TD_TRY(framing->begin_data(outbox, piece.bytes.size, piece.chunk->is_block, &call->error));
  self->answer.frame_left = piece.bytes.size;
  TD_TRY(td_outbox_add_data(outbox, piece.bytes, &call->error));
  self->answer.frame_left = 0;
  self->fetch.offset += piece.covered;
  td_call_count_block(call, piece.covered, piece.bytes.size);
  return TD_HAS_MORE;
}

// Sending a committed version, and the digest

// The digest is noted before the last of the data leaves, and so before anyone can ask for it.
static td_code send_committed(struct relay *self, td_call *call, const td_framing *framing,
                              td_outbox *outbox) {
  td_answer *answer = &self->answer;
  td_code code = td_answer_pump(answer, call, framing, outbox);
  if (answer->hasher && td_cursor_left(&answer->cursor) == 0) {
    note_fingerprint(self, td_hasher_result(answer->hasher));
    answer->hasher = NULL;
  }
  return code || !sends_digest(self) ? code : go_to(self, send_digest);
}

static td_code add_fingerprint(td_call *call, td_fingerprint fingerprint, td_outbox *outbox) {
  Tensord__V1__Reply reply = TENSORD__V1__REPLY__INIT;
  reply.description_hash = fingerprint.description_hash;
  TD_TRY(td_call_digest_field(call, fingerprint.digest, &reply.digest));
  return td_outbox_add_message(outbox, &reply.base, &call->error);
}

static td_code send_digest(struct relay *self, td_call *call, const td_framing *framing,
                           td_outbox *outbox) {
  (void)framing;
  td_digest digest;
  TD_TRY(td_call_digest(call, self->answer.bundle, &digest));
  return add_fingerprint(call, note_fingerprint(self, digest), outbox);
}

// Tells a version that has been replaced from one that has never been here.
static td_code explain_absence(const struct relay *self, td_call *call, td_code code) {
  td_bundle *current;
  if (td_store_find(call->service->store, self->name, 0, &current, NULL)) return code;
  if (current->version < self->fetch.if_version) code = TD_OUT_OF_RANGE;
  td_bundle_release(current);
  return code;
}

static td_code find_digest(struct relay *self, td_call *call, const td_framing *framing,
                           td_outbox *outbox) {
  (void)framing;
  td_spool *spool = find_spool(self, &(bool){0});
  bool is_arriving = spool;
  td_spool_release(spool);
  td_fingerprint known;
  if (td_following_recall_fingerprint(self->following, self->name, self->fetch.if_version, &known))
    return add_fingerprint(call, known, outbox);
  if (is_arriving) return wait_for_news(self, call, outbox);
  td_bundle *bundle;
  td_code code = find_committed(self, call, &bundle);
  if (code) return self->request->is_for_digest ? explain_absence(self, call, code) : code;
  td_answer_fini(&self->answer);
  TD_TRY(td_answer_begin(&self->answer, call, bundle, &self->fetch, TD_NO_EXTRA));
  return go_to(self, send_digest);
}

static td_code answer_probe(struct relay *self, td_call *call, const td_framing *framing,
                            td_outbox *outbox) {
  (void)framing;
  Tensord__V1__DraftInfo progress = TENSORD__V1__DRAFT_INFO__INIT;
  td_spool *spool = find_spool(self, &(bool){0});
  td_bundle *bundle;
  if (find_committed(self, call, &bundle) == TD_OK) {
    progress.covered = bundle->size;
    td_bundle_release(bundle);
  } else if (spool) {
    progress.covered = td_spool_covered(spool);
  }
  td_spool_release(spool);
  Tensord__V1__Reply reply = TENSORD__V1__REPLY__INIT;
  reply.draft = &progress;
  return td_outbox_add_message(outbox, &reply.base, &call->error);
}

// The driver

static td_code pump(td_answer *answer, td_call *call, const td_framing *framing,
                    td_outbox *outbox) {
  struct relay *self = (struct relay *)answer->driver;
  TD_TRY(td_call_authorize(call, TD_TO_READ, self->name)); // A reload may have come in a wait.
  size_t queued = td_outbox_size(outbox);
  td_code code = self->next(self, call, framing, outbox);
  if (td_outbox_size(outbox) > queued) self->spoke_at = td_steady_now();
  answer->frame_left = self->answer.frame_left;
  return code;
}

static void fini(td_answer_driver *driver) {
  struct relay *self = (struct relay *)driver;
  td_hasher_destroy(self->hasher);
  td_answer_fini(&self->answer);
  td_chunk_release(self->lent);
  td_spool_release(self->spool);
}

static td_code check_request(td_call *call, const Tensord__V1__RelayRequest *request) {
  const Tensord__V1__FetchRequest *fetch = request->fetch;
  if (!fetch || fetch->n_tensors || fetch->rows || fetch->n_boxes || fetch->version ||
      (!fetch->if_version && (fetch->offset || request->is_for_digest)))
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a relay sends whole versions, and needs if_version for an offset or a digest");
  if (request->stripes > TD_MAX_STRIPES || request->stripe >= td_max(request->stripes, 1) ||
      (request->stripes > 1 && !fetch->encoding))
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "stripes need an encoding, and there can be at most %d", TD_MAX_STRIPES);
  return td_call_check_known(call, &fetch->base);
}

td_code td_handle_relay(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__RelayRequest *request = message;
  TD_TRY(check_request(call, request));
  struct relay *self = td_call_allocate(call, 1, sizeof *self);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (struct relay){.driver = {pump, fini, &self->answer},
                         .following = call->service->following,
                         .request = request,
                         .fetch = *request->fetch,
                         .stripe = {request->stripe, td_max(request->stripes, 1)},
                         .next = request->is_probe        ? answer_probe
                                 : request->is_for_digest ? find_digest
                                                          : find_version,
                         .began = td_steady_now()};
  self->spoke_at = self->began;
  answer->driver = &self->driver;
  TD_TRY(td_call_text(call, self->fetch.name, &self->name));
  return td_call_authorize(call, TD_TO_READ, self->name);
}
