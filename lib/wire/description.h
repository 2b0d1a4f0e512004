// The Reply that describes a bundle. protobuf-c would take half of the instructions of a small
// fetch, since it measures each message once for every level above it.
#ifndef TD_WIRE_DESCRIPTION_H
#define TD_WIRE_DESCRIPTION_H

#include "tensord/v1/tensord.pb-c.h"
#include "wire/outbox.h"

// As td_outbox_add_message, for a Reply that has only `bundle` and `continued`.
TD_MUST_USE td_code td_outbox_add_description(td_outbox *outbox, const Tensord__V1__Reply *reply,
                                              td_error *error);

#endif
