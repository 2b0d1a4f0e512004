// Getting one version into the store, whatever that takes: another relay after one has failed, the
// rest of the data after a cut, or the whole of it after a patch has not fitted.
#ifndef TD_SERVICE_FOLLOW_RECEIVE_H
#define TD_SERVICE_FOLLOW_RECEIVE_H

#include "service/follow/arrival.h"

// Each function below fails with TD_NOT_FOUND if the source no longer has such a version, and with
// TD_ABORTED if it is worth asking again at once. TD_UNAVAILABLE means that the source is lost.

// Small versions come from the source itself, and many requests can be written before the first
// answer is read. Receive them in the same order.
TD_MUST_USE td_code td_source_ask_for_small(td_follow_source *source, const td_wanted *wanted,
                                            td_error *error);
TD_MUST_USE td_code td_source_receive_small(td_follow_source *source, const td_wanted *wanted,
                                            td_error *error);

TD_MUST_USE td_code td_source_receive_large(td_follow_source *source, const td_wanted *wanted,
                                            td_error *error);

#endif
