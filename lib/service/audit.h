// What the service tells the daemon of who changed what, and of who was refused.
#ifndef TD_SERVICE_AUDIT_H
#define TD_SERVICE_AUDIT_H

#include "base/text.h"
#include "service/principal.h"

struct td_peer;

// What a request changes. Each text may be NULL.
typedef struct td_deed {
  const char *action; // Such as "send" or "remove".
  const char *name;
  const char *source; // The name that a copy or a move takes its content from.
  uint64_t version;   // The version that was made, or 0.
  bool is_uncertain;  // The request failed, but may have made its change.
} td_deed;

// Any thread may call the functions. A zeroed audit records nothing.
typedef struct td_audit {
  atomic_bool wants_changes;
  void *context;
  td_phrase (*name_peer)(const struct td_peer *peer);
  void (*record_change)(void *context, const td_principal *principal, const char *peer,
                        const td_deed *deed);
  void (*record_refusal)(void *context, const td_principal *principal, const char *peer,
                         const char *action, const td_error *cause);
} td_audit;

#endif
