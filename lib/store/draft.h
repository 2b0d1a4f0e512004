// A draft is a version that is being written. It has a manifest, its room on a device, and a record
// of what is covered so far. It belongs to the store, so it can outlast a connection.
//
// Each writer fills one *part*, a list of boxes. The writer that completes the last part commits
// the draft. A draft that has an id waits for a lost writer, or for a first one, for its *lease*.
#ifndef TD_STORE_DRAFT_H
#define TD_STORE_DRAFT_H

#include "codec/decoder.h"
#include "store/store.h"
#include "store/transfers.h"

typedef struct td_draft td_draft;

typedef struct td_draft_plan {
  td_bundle_parts parts; // Without tensors.
  const td_view *layouts;
  td_device *device;
  const char *origin_device; // NULL unless the version is another daemon's.
  td_terms terms;
  uint64_t id; // With 0, nobody else can find the draft, and it ends with its writer.
  uint64_t lease_ms;
} td_draft_plan;

// Reserves the room. It may block, unless the device is in memory. If a quota needs evictions
// and the terms may not block, it returns TD_WOULD_BLOCK. The caller releases the draft.
TD_MUST_USE td_code td_draft_open(td_store *store, const td_draft_plan *plan, td_draft **out_draft,
                                  td_error *error);

// Gives an open draft, which the caller releases. If it has been committed, this gives NULL and
// `out_commit`. Fails with TD_ABORTED if it has ended otherwise, and with TD_NOT_FOUND if it is
// unknown or ended long ago.
TD_MUST_USE td_code td_draft_find(td_store *store, uint64_t id, td_draft **out_draft,
                                  td_commit *out_commit, td_error *error);

// Accepts NULL.
void td_draft_release(td_draft *draft);

// The bundle has the manifest, and may lack its data.
td_bundle *td_draft_bundle(const td_draft *draft);

// Returns NULL unless the draft is an item for a queue.
const struct td_push_terms *td_draft_push_terms(const td_draft *draft);

// Ends a draft that is still open, and frees its room once its writers have noticed. `why` is a
// literal, such as "it was aborted". Returns false if it is too late.
bool td_draft_abort(td_draft *draft, const char *why);

typedef struct td_draft_status {
  uint64_t id;
  uint64_t size;
  uint64_t covered;
  uint64_t written; // The bytes written of the part that was asked about.
  bool is_settled;  // False while a commit or that part's writer is under way.
  td_commit commit; // Zero until there is one.
} td_draft_status;

// If part `key` has a writer, that is told to leave. Whatever settles the draft wakes the watchers
// of its name.
td_draft_status td_draft_inspect(td_draft *draft, uint64_t key);

// One producer's hold on a part. Starts zeroed.
typedef struct td_writer {
  td_draft *draft;
  struct td_part *part;
  struct td_stager *stager; // NULL once the file has been lent.
  bool commits;             // This writer has completed the draft, and so commits it.
} td_writer;

typedef struct td_part_plan {
  td_boxes boxes; // The boxes are copied, or ignored if the part exists already.
  uint64_t key;   // With 0, the part is new and cannot be resumed.
  uint64_t offset;
  td_transfer *transfer; // The producer's transfer, by which it can be told to leave.
  td_waker waker;
} td_part_plan;

// Claims a new part, or resumes one. It may block, unless the part is the whole of a new draft.
// Fails with TD_INVALID_ARGUMENT if boxes overlap, and then has changed nothing.
TD_MUST_USE td_code td_writer_begin(td_writer *writer, td_draft *draft, const td_part_plan *plan,
                                    td_error *error);

// Does not block. If the part is not complete, its writer is lost. Accepts a zeroed writer.
void td_writer_fini(td_writer *writer);

// Returns the boxes of the writer's part.
td_boxes td_writer_boxes(const td_writer *writer);

// A producer puts the data here, or gives it to td_writer_write.
td_stage *td_writer_stage(const td_writer *writer);

// Returns how much of the part's data the writer has yet to be given.
uint64_t td_writer_lack(const td_writer *writer);

// Lends the draft's file to another process, which fills the whole part in place. The writer then
// lacks nothing, and `transfer` stands for its producer. It may block. If anyone can still write to
// the file when the draft is complete, a copy is committed in its place.
TD_MUST_USE td_code td_writer_lend(td_writer *writer, td_transfer *transfer, bool overwrites,
                                   td_lent_file *out_file, td_error *error);

// The functions below may return TD_WOULD_BLOCK, and are then to be called again. A failure aborts
// the draft.

// Takes all of `data`, which must be no more than the writer lacks, and flushes the stage whenever
// it is full.
TD_MUST_USE td_code td_writer_write(td_writer *writer, td_span *data, bool may_block,
                                    td_error *error);

// As td_writer_write, for data that has been put in its place through the device's `find_old_data`.
// It may block.
TD_MUST_USE td_code td_writer_pass(td_writer *writer, td_span data, td_error *error);

// Call it once the writer lacks nothing. If that completes the draft, it is committed to `device`,
// or with NULL as its plan said.
TD_MUST_USE td_code td_writer_finish(td_writer *writer, td_device *device, bool may_block,
                                     td_draft_status *out_status, td_error *error);

#endif
