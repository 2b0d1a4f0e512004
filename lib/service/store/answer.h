// The answer to a FetchRequest: a description in pages, and perhaps data. Every transport has it
// pumped into its outbox a piece at a time, so it needs little memory however large the bundle. It
// holds its version until it is finished.
#ifndef TD_SERVICE_STORE_ANSWER_H
#define TD_SERVICE_STORE_ANSWER_H

#include "service/call.h"
#include "service/store/encoding.h"
#include "store/cursor.h"
#include "store/deltas/hasher.h"
#include "wire/outbox.h"

// What an answer has besides the description.
typedef enum td_extra { TD_NO_EXTRA, TD_WITH_DATA, TD_WITH_OFFSETS } td_extra;

// How far the description has come.
typedef struct td_description {
  bool is_complete;
  size_t tensors;
  size_t entries;
  size_t entry_bytes; // How much of the next metadata entry has been sent.
} td_description;

// Starts zeroed.
typedef struct td_answer {
  struct td_answer_driver *driver; // If there is one, it writes the answer in place of the rest.
  td_bundle *bundle;
  td_boxes boxes;
  td_extra extra;
  bool removes; // The name is to be removed, just ahead of the last bytes.
  bool awaits_confirmation;
  td_description description;
  ProtobufCBinaryData digest;
  td_cursor cursor;
  td_hasher *hasher;          // Optional and borrowed: sees all the data.
  td_answer_encoder *encoder; // NULL if all the data travels bare.
  uint64_t bare_left;         // How much more is to travel bare before the encoder has its say.
  td_span data;        // What the cursor or the encoder has given, and the outbox has not yet.
  bool is_block;       // Whether `data` is an encoded block.
  uint64_t frame_left; // The data that the frame being written still lacks.
} td_answer;

// How a transport wraps an answer.
typedef struct td_framing {
  td_code (*begin_data)(td_outbox *outbox, size_t size, bool is_block, td_error *error);
  size_t most;      // The most bare data in one frame, and of a metadata entry in one page.
  bool lends_pages; // Whether the outbox goes straight to the socket.
} td_framing;

// Writes an answer that is more than one version's description and data. Its `pump` may also return
// TD_WOULD_WAIT.
typedef struct td_answer_driver {
  td_code (*pump)(td_answer *answer, td_call *call, const td_framing *framing, td_outbox *outbox);
  void (*fini)(struct td_answer_driver *driver);
  const td_answer *inner; // Optional: the answer whose progress a list of clients shows.
} td_answer_driver;

static inline bool td_answer_has_begun(const td_answer *answer) {
  return answer->bundle || answer->driver;
}

// Takes over `bundle`. Call td_answer_fini even if this fails.
TD_MUST_USE td_code td_answer_begin(td_answer *answer, td_call *call, td_bundle *bundle,
                                    const Tensord__V1__FetchRequest *request, td_extra extra);

// Leaves out the blocks of other stripes. With more than one, the request must have an encoding.
void td_answer_keep_to_stripe(td_answer *answer, td_stripe stripe);

// Adds the next page or piece to an outbox that is not full. Call it again after TD_HAS_MORE and
// TD_WOULD_BLOCK. After a failure the peer can be told of it, unless `frame_left` is above 0.
TD_MUST_USE td_code td_answer_pump(td_answer *answer, td_call *call, const td_framing *framing,
                                   td_outbox *outbox);

void td_answer_fini(td_answer *answer);

// Passes a bundle's file, read-only, to a peer that `takes_files`. Only a job may call it, ahead of
// any output. Returns false if the file cannot be opened, as when it has just lost its name.
bool td_call_pass_file(td_call *call, const td_bundle *bundle);

// The fields that a listing shows too.
Tensord__V1__BundleInfo td_bundle_summary(const td_bundle *bundle);

// Adds the next page of the description. A metadata entry of more than `longest_entry` bytes is
// split.
TD_MUST_USE td_code td_answer_add_page(td_answer *answer, size_t longest_entry, td_outbox *outbox,
                                       td_error *error);

#endif
