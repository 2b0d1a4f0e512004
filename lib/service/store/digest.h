// A version's content digest, which is worked out when it is first asked for.
#ifndef TD_SERVICE_STORE_DIGEST_H
#define TD_SERVICE_STORE_DIGEST_H

#include "delta/digest.h"
#include "service/call.h"

// It may return TD_WOULD_BLOCK, and fails with TD_DATA_LOSS if the data cannot be read.
TD_MUST_USE td_code td_call_digest(td_call *call, td_bundle *bundle, td_digest *out_digest);

// Puts the digest's 16 bytes in the call's arena.
TD_MUST_USE td_code td_call_digest_field(td_call *call, td_digest digest,
                                         ProtobufCBinaryData *out_field);

bool td_digest_field_equals(ProtobufCBinaryData field, td_digest digest);

#endif
