// A send: perhaps a header, then an op or bare data, then the commit.
//
// Data goes into a draft as it comes. The short path, for an op that is bound for memory or has no
// manifest, decodes the op's tensors and then makes a bundle of them.
#ifndef TD_SERVICE_STORE_SEND_H
#define TD_SERVICE_STORE_SEND_H

#include "service/call.h"
#include "store/draft.h"
#include "wire/outbox.h"

// A send's state points into the call's arena. It starts zeroed, and stays so for a bare op.
typedef struct td_send_state {
  const Tensord__V1__SendHeader *header; // NULL if the header had no more than a name.
  td_bundle_parts parts;                 // Lacks the tensors.
  td_device *device;                     // NULL if the header chose none.
  const char *origin_device;             // Only a follower sets this; see td_draft_plan.
  td_terms terms;
  td_announcement announced;
  bool is_large; // The transport sets this if the header is too large for an event loop.
  bool has_data; // Bare data or a block has begun, so no op may follow.
  td_writer writer;
  struct td_send_decoder *decoder; // Made in the arena, for the first encoded block.
} td_send_state;

enum { TD_MANY_TENSORS = 1024 }; // Making a bundle of more is slow work.

// Fills the send from a header that has a name or is for an op.
TD_MUST_USE td_code td_send_read_header(td_call *call, const Tensord__V1__SendHeader *header,
                                        td_send_state *send);

// If the SendHeader in `bytes` has a sound name and nothing else, as that of most small sends has,
// this does the work of unpacking it and of td_send_prepare, and returns true.
bool td_send_prepare_quickly(td_call *call, td_span bytes, td_send_state *send);

// Like td_send_prepare, for an op that has been decoded already.
TD_MUST_USE td_code td_send_prepare_late(td_call *call, const Tensord__V1__SendHeader *header,
                                         const td_op *op, td_send_state *send);

// Whether the header has any of a draft's fields.
bool td_send_needs_draft(const Tensord__V1__SendHeader *header);

// Checks the terms, and gives the device that the bundle would go to now.
TD_MUST_USE td_code td_send_find_device(td_call *call, const td_send_state *send,
                                        td_device **out_device);

// Starts the call's decoder on an op of `size` bytes. Here and in td_send_feed, `send` may be NULL.
TD_MUST_USE td_code td_send_begin_op(td_call *call, td_send_state *send, uint64_t size);

// Aborts the send's draft, if it has one, because of the peer's input. Returns `code`.
TD_MUST_USE td_code td_send_reject(td_send_state *send, td_code code);

// Puts a draft's status in the call's reply.
TD_MUST_USE td_code td_call_report_draft(td_call *call, td_draft_status status);

// Queues the reply to a send that has succeeded.
TD_MUST_USE td_code td_send_reply(td_call *call, td_outbox *outbox);

// Refuses an encoded block of this size if none can be so large.
TD_MUST_USE td_code td_send_check_block_size(td_call *call, td_send_state *send, uint64_t size);

// Adds the patches of a send that has been committed to the cache. It may block.
void td_send_cache_patches(td_call *call, const td_send_state *send);

void td_send_decoder_fini(struct td_send_decoder *decoder);

// If the send is not complete, its draft has lost a writer.
void td_send_fini(td_send_state *send);

// The functions below may return TD_WOULD_BLOCK, and are then to be called again.

// Checks all that can be checked before the op or the data arrives.
TD_MUST_USE td_code td_send_prepare(td_call *call, const Tensord__V1__SendHeader *header,
                                    td_send_state *send);

// Opens a draft for the header that has been read. The caller releases it.
TD_MUST_USE td_code td_send_open_draft(td_call *call, td_send_state *send, uint64_t id,
                                       td_draft **out_draft);

// Takes an op's bytes off `input`.
TD_MUST_USE td_code td_send_feed(td_call *call, td_send_state *send, td_span *input);

// Gives the send a writer, for bare data.
TD_MUST_USE td_code td_send_begin_data(td_call *call, td_send_state *send);

// Takes bare data off `input`.
TD_MUST_USE td_code td_send_write(td_call *call, td_send_state *send, td_span *input);

// Decodes an encoded block, and writes the data that it stands for.
TD_MUST_USE td_code td_send_write_block(td_call *call, td_send_state *send, td_span block);

// Ends the send, and fills the call's reply. `op` is NULL after bare data. A push may also return
// TD_WOULD_WAIT.
TD_MUST_USE td_code td_send_commit(td_call *call, td_send_state *send, const td_op *op);

#endif
