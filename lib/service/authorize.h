// Decides what an admitted peer may do. Each check fails with TD_PERMISSION_DENIED, and has the
// refusal logged. No check looks at the store, so a refusal tells nothing of what is there.
#ifndef TD_SERVICE_AUTHORIZE_H
#define TD_SERVICE_AUTHORIZE_H

#include "service/call.h"

// Checks a request as far as its own fields allow; the table in authorize.c says how. A kind of
// request that the table lacks needs the right to every name.
TD_MUST_USE td_code td_request_authorize(td_call *call, td_access action,
                                         const ProtobufCMessage *message);

// For a request that will turn out to be about a name, or that shows only the names which the
// peer may read: checks that there is any name that the peer may do this to.
TD_MUST_USE td_code td_call_authorize_some(td_call *call, td_access action);

// For a listing or a watch: checks that the peer may read any name that starts with `*prefix`, and
// gives td_principal_narrow's result.
TD_MUST_USE td_code td_call_authorize_prefix(td_call *call, const char *const *prefix,
                                             td_prefixes *out_prefixes);

// Logs a refusal whose cause is in the call's error, and returns TD_PERMISSION_DENIED.
TD_MUST_USE td_code td_call_deny(td_call *call);

// As td_call_authorize, where there is no call. It logs nothing.
TD_MUST_USE td_code td_principal_check(const td_principal *principal, td_access action,
                                       const char *name, td_error *error);

// Tells the audit of the call's change, if the call has made it. td_call_end calls this.
void td_call_record_deed(td_call *call, td_code code);

#endif
