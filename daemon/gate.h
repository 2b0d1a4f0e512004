// Who is admitted, and with what rights. docs/security.md gives the rules. Thread-safe.
#ifndef TD_DAEMON_GATE_H
#define TD_DAEMON_GATE_H

#include "daemon/config.h"
#include "daemon/link.h"
#include "daemon/socket.h"
#include "daemon/tokens.h"

// All that a reload replaces.
typedef struct td_rules {
  td_network allowed[TD_MAX_FLAG_REPEATS];
  size_t allowed_count;
  bool has_credentials; // Tokens or client certificates are configured, even if none is valid.
  td_tokens tokens;
  SSL_CTX *tls;
} td_rules;

typedef struct td_gate {
  pthread_rwlock_t lock;
  td_rules rules;
  atomic_uint_least64_t edition; // Counts the loads.
} td_gate;

void td_gate_init(td_gate *gate);
void td_gate_fini(td_gate *gate);

// Reads the tokens and certificates. If any is bad, or the new rules would leave one of the
// `endpoints` unguarded, it fails and keeps the old rules. Only one thread may call this.
TD_MUST_USE td_code td_gate_load(td_gate *gate, const td_config *config,
                                 const td_endpoint *endpoints, size_t endpoint_count,
                                 td_logger *logger, td_error *error);

bool td_gate_offers_tls(td_gate *gate);

// Returns NULL if there is no certificate, or no memory.
SSL *td_gate_new_tls(td_gate *gate);

// Sets the pass's rights. If it has none, fails with TD_UNAUTHENTICATED.
TD_MUST_USE td_code td_gate_judge(td_gate *gate, const td_link *link, td_pass *pass,
                                  td_error *error);

// Whether the daemon may call an address: it would admit a peer from there in cleartext. Fails with
// TD_PERMISSION_DENIED.
TD_MUST_USE td_code td_gate_check_callee(td_gate *gate, td_ip ip, td_error *error);

static inline bool td_gate_has_passed(const td_gate *gate, const td_pass *pass) {
  return pass->rights && pass->edition == gate->edition;
}

#endif
