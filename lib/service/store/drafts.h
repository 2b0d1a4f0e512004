// Finding a draft by its id, for a peer.
#ifndef TD_SERVICE_STORE_DRAFTS_H
#define TD_SERVICE_STORE_DRAFTS_H

#include "service/call.h"

// As td_draft_find, but the peer needs the right to write the draft's name. A refusal does not
// tell that name.
TD_MUST_USE td_code td_call_find_draft(td_call *call, uint64_t id, td_draft **out_draft,
                                       td_commit *out_commit);

#endif
