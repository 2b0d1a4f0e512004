// Naming a follower's own copy by its blocks' digests, for a source that has no deltas from it.
#ifndef TD_SERVICE_FOLLOW_BASE_H
#define TD_SERVICE_FOLLOW_BASE_H

#include "service/follow/internal.h"

// Sets the request's `base_tensors`, in the arena. It reads all of the bundle, and may block.
TD_MUST_USE td_code td_following_digest_base(td_following *following, const td_bundle *base,
                                             td_arena *arena, Tensord__V1__FetchRequest *request,
                                             td_error *error);

#endif
