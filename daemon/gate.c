#include "daemon/gate.h"

#include "daemon/tls.h"

static void rules_fini(td_rules *rules) {
  td_tokens_fini(&rules->tokens);
  SSL_CTX_free(rules->tls);
}

static td_code rules_load(td_rules *rules, const td_config *config, td_logger *logger,
                          td_error *error) {
  for (size_t i = 0; i < config->allow.count; i++)
    TD_TRY(td_network_parse(config->allow.items[i], &rules->allowed[i], error));
  rules->allowed_count = config->allow.count;
  rules->has_credentials = config->tokens || config->tls_client_ca;
  if (config->tokens) TD_TRY(td_tokens_load(&rules->tokens, config->tokens, logger, error));
  return td_tls_load(config, logger, &rules->tls, error);
}

static td_code check_guarded(const td_rules *rules, const td_endpoint *endpoint, td_error *error) {
  if (endpoint->needs_tls && !rules->tls)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s needs --tls-cert and --tls-key",
                   td_endpoint_name(endpoint).text);
  td_ip ip = td_ip_of(&endpoint->address.generic);
  if (ip.size == 0 || td_ip_is_loopback(ip)) return TD_OK;
  if (rules->allowed_count > 0 || (rules->tls && rules->has_credentials)) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "other hosts could reach %s, so say who is admitted: either --tls-cert and "
                 "--tls-key, with --tokens or --tls-client-ca; or --allow with a network that you "
                 "trust, such as 10.1.0.0/16",
                 td_endpoint_name(endpoint).text);
}

void td_gate_init(td_gate *gate) {
  *gate = (td_gate){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
}

void td_gate_fini(td_gate *gate) {
  rules_fini(&gate->rules);
}

td_code td_gate_load(td_gate *gate, const td_config *config, const td_endpoint *endpoints,
                     size_t endpoint_count, td_logger *logger, td_error *error) {
  td_rules rules = {0};
  td_code code = rules_load(&rules, config, logger, error);
  // A file that is caught half-written must not open loopback to everyone.
  if (code == TD_OK && gate->rules.has_credentials && !rules.has_credentials)
    code = td_fail(error, TD_INVALID_ARGUMENT,
                   "to do without both tokens and tls-client-ca needs a restart");
  for (size_t i = 0; i < endpoint_count && code == TD_OK; i++)
    code = check_guarded(&rules, &endpoints[i], error);
  if (code == TD_OK) {
    pthread_rwlock_wrlock(&gate->lock);
    td_rules old = gate->rules;
    gate->rules = rules;
    gate->edition++;
    pthread_rwlock_unlock(&gate->lock);
    rules = old;
  }
  rules_fini(&rules);
  return code;
}

bool td_gate_offers_tls(td_gate *gate) {
  pthread_rwlock_rdlock(&gate->lock);
  bool has_certificate = gate->rules.tls;
  pthread_rwlock_unlock(&gate->lock);
  return has_certificate;
}

SSL *td_gate_new_tls(td_gate *gate) {
  pthread_rwlock_rdlock(&gate->lock);
  SSL *tls = gate->rules.tls ? SSL_new(gate->rules.tls) : NULL;
  pthread_rwlock_unlock(&gate->lock);
  return tls;
}

static bool is_trusted(const td_rules *rules, const td_link *link) {
  bool is_listed = false;
  for (size_t i = 0; i < rules->allowed_count; i++)
    is_listed |= td_network_has(&rules->allowed[i], link->ip);
  return link->ip.size == 0 || is_listed ||
         (td_ip_is_loopback(link->ip) && !rules->has_credentials) ||
         td_tls_trusts(rules->tls, link->tls);
}

// Returns why the pass is left with no rights, or NULL.
static const char *judge(const td_rules *rules, const td_link *link, td_pass *pass) {
  pass->rights = TD_NO_RIGHTS;
  if (link->needs_tls && !link->tls)
    return "this port takes only TLS; write its address as tls:HOST:PORT";
  if (is_trusted(rules, link)) {
    pass->rights = TD_READ_WRITE;
    return NULL;
  }
  if (!rules->has_credentials) return "the peer's address is not on the daemon's --allow list";
  if (!link->tls && !td_ip_is_loopback(link->ip))
    return "a peer on another host must use TLS (tls:HOST:PORT), or be on the daemon's --allow "
           "list";
  if (!pass->has_token) return "the daemon wants a token or a client certificate";
  pass->rights = td_tokens_rights(&rules->tokens, pass);
  return pass->rights ? NULL : "the token is not valid";
}

td_code td_gate_judge(td_gate *gate, const td_link *link, td_pass *pass, td_error *error) {
  pthread_rwlock_rdlock(&gate->lock);
  pass->edition = gate->edition;
  const char *objection = judge(&gate->rules, link, pass);
  pthread_rwlock_unlock(&gate->lock);
  return objection ? td_fail(error, TD_UNAUTHENTICATED, "%s", objection) : TD_OK;
}

td_code td_gate_check_callee(td_gate *gate, td_ip ip, td_error *error) {
  pthread_rwlock_rdlock(&gate->lock);
  bool is_allowed = is_trusted(&gate->rules, &(td_link){.ip = ip});
  pthread_rwlock_unlock(&gate->lock);
  if (is_allowed) return TD_OK;
  return td_fail(error, TD_PERMISSION_DENIED,
                 "the daemon calls only addresses that it admits in cleartext; add --allow %s",
                 td_ip_text(ip).text);
}
