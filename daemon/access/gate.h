// The gate decides which peers are admitted, and with what rights; docs/security.md gives the
// rules. Thread-safe.
#ifndef TD_DAEMON_ACCESS_GATE_H
#define TD_DAEMON_ACCESS_GATE_H

#include "daemon/access/audit_log.h"
#include "daemon/access/tokens.h"
#include "daemon/config/config.h"
#include "daemon/connection/link.h"
#include "daemon/listen/socket.h"
#include "service/service.h"

// The settings that a reload replaces.
typedef struct td_access_policy {
  td_network allowed[TD_MAX_FLAG_REPEATS];
  size_t allowed_count;
  bool needs_credentials; // Tokens or client certificates are configured, even if none is valid.
  td_tokens tokens;
  // Whether the tokens have had these since the start. To remove the last such line must not give
  // its holder more rights.
  bool has_had_subjects;
  bool has_had_options;
  SSL_CTX *tls;
} td_access_policy;

typedef struct td_gate {
  pthread_rwlock_t lock;
  td_access_policy policy;
  atomic_uint_least64_t generation; // Counts the loads of the policy.
  td_audit_log audit_log;
  td_service *service; // NULL unless the gate is attached.
} td_gate;

void td_gate_init(td_gate *gate, td_logger *logger);
void td_gate_fini(td_gate *gate);

// Loads a new policy, with its tokens and certificates, and opens the audit log anew. Fails and
// keeps the old policy if any of those is bad, or if the new policy would leave one of the
// `endpoints` unguarded. Only one thread may call this function.
TD_MUST_USE td_code td_gate_load(td_gate *gate, const td_config *config,
                                 const td_endpoint *endpoints, size_t endpoint_count,
                                 td_logger *logger, td_error *error);

// Gives the service its audit, and the principals their quotas in its store. Attach the gate before
// it admits anyone, and detach it, which drops the tokens, before the store is destroyed.
TD_MUST_USE td_code td_gate_attach(td_gate *gate, td_service *service, td_error *error);
void td_gate_detach(td_gate *gate);

bool td_gate_offers_tls(td_gate *gate);

// Returns NULL if there is no certificate, or no memory.
SSL *td_gate_new_tls(td_gate *gate);

// Sets the principal of the credentials. If they have none, fails with TD_UNAUTHENTICATED, or with
// TD_UNAVAILABLE if the peer's user could not be determined this time.
TD_MUST_USE td_code td_gate_authenticate(td_gate *gate, const td_link *link,
                                         td_credentials *credentials, td_error *error);

// Checks that the daemon may call a listener, which it may if it would admit a peer with that
// address and owner in cleartext. Fails with TD_PERMISSION_DENIED.
TD_MUST_USE td_code td_gate_check_callee(td_gate *gate, td_ip ip, td_owner owner, td_error *error);

static inline bool td_gate_is_current(const td_gate *gate, const td_credentials *credentials) {
  return credentials->principal && credentials->generation == gate->generation;
}

#endif
