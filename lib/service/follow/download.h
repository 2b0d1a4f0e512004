// A download reads the answers to a RelayRequest from one place into an arrival. If it fails, a
// later one can go on with the same arrival.
#ifndef TD_SERVICE_FOLLOW_DOWNLOAD_H
#define TD_SERVICE_FOLLOW_DOWNLOAD_H

#include "service/follow/arrival.h"

typedef struct td_download_plan {
  td_arrival *arrival;
  td_uplink *stripes; // Each has been sent its request.
  size_t stripe_count;
  td_relay_route *route; // NULL if the one stripe is the control connection.
} td_download_plan;

// Whose failure has ended a download.
typedef enum td_blame {
  TD_BLAME_PEER,    // It refused, or was lost. The arrival can go on.
  TD_BLAME_SOURCE,  // It did so when it was asked for the digest of what a relay had sent.
  TD_BLAME_STRIPES, // They were answered with different versions. The arrival can go on.
  TD_BLAME_ARRIVAL, // See arrival.h for the codes.
} td_blame;

// Reads the description and all the data.
TD_MUST_USE td_code td_download_data(const td_download_plan *plan, td_blame *out_blame,
                                     td_error *error);

// Reads a Reply that has the digest, and commits the arrival. It sets the blame only for the
// arrival.
TD_MUST_USE td_code td_download_digest(td_arrival *arrival, td_uplink *uplink, td_blame *out_blame,
                                       td_error *error);

#endif
