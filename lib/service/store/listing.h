// The steps of a watch, which a follower's reading of the feed shares.
#ifndef TD_SERVICE_STORE_LISTING_H
#define TD_SERVICE_STORE_LISTING_H

#include "service/call.h"

// Ends any other watch of the call's.
TD_MUST_USE td_code td_call_begin_watch(td_call *call, const td_watch_plan *watch);

// Reads the call's watch up to its next news, or to its end. It may return TD_WOULD_BLOCK.
TD_MUST_USE td_code td_call_read_events(td_call *call, td_events *out_events);

static inline bool td_events_are_news(const td_events *events) {
  return events->count > 0 || events->is_reset || events->ends_listing;
}

// Puts the events in the reply, and releases their bundles. A failure ends the watch.
TD_MUST_USE td_code td_call_list_events(td_call *call, const td_events *events,
                                        bool is_for_follower);

// As td_bundle_summary, with its texts in the arena. A follower is told the origin's device.
TD_MUST_USE td_code td_call_summarize(td_call *call, const td_bundle *bundle, bool is_for_follower,
                                      Tensord__V1__BundleInfo *out_info);

#endif
