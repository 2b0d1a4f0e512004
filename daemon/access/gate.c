#include "daemon/access/gate.h"

#include "daemon/access/tls.h"
#include "store/copy.h"

static void policy_fini(td_access_policy *policy) {
  td_tokens_fini(&policy->tokens);
  SSL_CTX_free(policy->tls);
}

static td_code policy_load(td_access_policy *policy, const td_config *config, td_logger *logger,
                           td_error *error) {
  for (size_t i = 0; i < config->allow.count; i++)
    TD_TRY(td_network_parse(config->allow.items[i], &policy->allowed[i], error));
  policy->allowed_count = config->allow.count;
  policy->needs_credentials = config->tokens || config->tls_client_ca;
  if (config->tokens) TD_TRY(td_tokens_load(&policy->tokens, config->tokens, logger, error));
  if (policy->tokens.has_subjects && !config->tls_client_ca)
    td_log(logger, TD_LOG_WARNING, "the subjects in %s admit nobody without tls-client-ca",
           td_quote(config->tokens).text);
  return td_tls_load(config, logger, &policy->tls, error);
}

static td_code check_guarded(const td_access_policy *policy, const td_endpoint *endpoint,
                             td_error *error) {
  if (endpoint->needs_tls && !policy->tls)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s needs --tls-cert and --tls-key",
                   td_endpoint_name(endpoint).text);
  td_ip ip = td_ip_of(&endpoint->address.generic);
  if (ip.size == 0 || td_ip_is_loopback(ip)) return TD_OK;
  if (policy->allowed_count > 0 || (policy->tls && policy->needs_credentials)) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "other hosts could reach %s, so say who is admitted: either --tls-cert and "
                 "--tls-key, with --tokens or --tls-client-ca; or --allow with a network that you "
                 "trust, such as 10.1.0.0/16",
                 td_endpoint_name(endpoint).text);
}

void td_gate_init(td_gate *gate, td_logger *logger) {
  *gate = (td_gate){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
  td_audit_log_init(&gate->audit_log, logger);
}

void td_gate_fini(td_gate *gate) {
  policy_fini(&gate->policy);
  td_audit_log_use(&gate->audit_log, -1);
}

static bool may_link(void *gate, const char *from, const char *to) {
  td_gate *self = gate;
  pthread_rwlock_rdlock(&self->lock);
  bool is_allowed = td_tokens_may_link(&self->policy.tokens, from, to);
  pthread_rwlock_unlock(&self->lock);
  return is_allowed;
}

td_code td_gate_attach(td_gate *gate, td_service *service, td_error *error) {
  gate->service = service;
  td_store_guard_links(service->store, may_link, gate);
  td_audit_log_attach(&gate->audit_log, &service->audit);
  service->audit.wants_changes = gate->audit_log.fd >= 0;
  return td_tokens_attach(&gate->policy.tokens, service->store, error);
}

void td_gate_detach(td_gate *gate) {
  td_tokens_fini(&gate->policy.tokens);
  gate->service = NULL;
}

td_code td_gate_load(td_gate *gate, const td_config *config, const td_endpoint *endpoints,
                     size_t endpoint_count, td_logger *logger, td_error *error) {
  td_access_policy policy = {0};
  td_code code = policy_load(&policy, config, logger, error);
  // A file that is read while half-written must not lift the need for credentials.
  if (code == TD_OK && gate->policy.needs_credentials && !policy.needs_credentials)
    code = td_fail(error, TD_INVALID_ARGUMENT,
                   "to do without both tokens and tls-client-ca needs a restart");
  policy.has_had_subjects = policy.tokens.has_subjects || gate->policy.has_had_subjects;
  policy.has_had_options = policy.tokens.has_options || gate->policy.has_had_options;
  for (size_t i = 0; i < endpoint_count && code == TD_OK; i++)
    code = check_guarded(&policy, &endpoints[i], error);
  // The old quotas still stand, so what is in flight under a prefix stays counted.
  if (code == TD_OK && gate->service)
    code = td_tokens_attach(&policy.tokens, gate->service->store, error);
  // A check of the settings may run as another user, who must not come to own the file.
  int audit_fd = -1;
  if (code == TD_OK && !td_is_empty(config->audit_log) && !config->check_config)
    code = td_audit_file_open(config->audit_log, &audit_fd, error);
  if (code == TD_OK) {
    td_audit_log_use(&gate->audit_log, audit_fd);
    if (gate->service) gate->service->audit.wants_changes = audit_fd >= 0;
    pthread_rwlock_wrlock(&gate->lock);
    td_access_policy old = gate->policy;
    gate->policy = policy;
    gate->generation++;
    pthread_rwlock_unlock(&gate->lock);
    policy = old;
  }
  policy_fini(&policy);
  return code;
}

bool td_gate_offers_tls(td_gate *gate) {
  pthread_rwlock_rdlock(&gate->lock);
  bool has_certificate = gate->policy.tls;
  pthread_rwlock_unlock(&gate->lock);
  return has_certificate;
}

SSL *td_gate_new_tls(td_gate *gate) {
  pthread_rwlock_rdlock(&gate->lock);
  SSL *tls = gate->policy.tls ? SSL_new(gate->policy.tls) : NULL;
  pthread_rwlock_unlock(&gate->lock);
  return tls;
}

// Returns whether the peer's user decides its admission.
static bool goes_by_user(const td_access_policy *policy, td_ip ip) {
  return td_ip_is_loopback(ip) && !policy->needs_credentials;
}

// Returns whether the peer's address, or its user, admits it.
static bool is_trusted(const td_access_policy *policy, const td_link *link) {
  if (link->ip.size == 0)
    return !link->is_public || !policy->needs_credentials || td_owner_is_trusted(link->owner);
  bool is_listed = false;
  for (size_t i = 0; i < policy->allowed_count; i++)
    is_listed |= td_network_has(&policy->allowed[i], link->ip);
  return is_listed || (goes_by_user(policy, link->ip) && td_owner_is_trusted(link->owner));
}

static const char *loopback_network(td_ip ip) {
  return ip.size == 4 ? "127.0.0.0/8" : "::1";
}

static td_code refuse(const char *cause, td_error *error) {
  return td_fail(error, TD_UNAUTHENTICATED, "%s", cause);
}

static bool keeps_secrets(const td_link *link) {
  return link->tls || link->ip.size == 0 || td_ip_is_loopback(link->ip);
}

static const td_principal *principal_of(const td_token *token) {
  return token ? token->principal : NULL;
}

static const td_principal *find_by_subject(const td_access_policy *policy, const td_link *link) {
  BIO *text = td_tls_subject(link->tls);
  if (!text) return NULL;
  char *subject;
  size_t size = (size_t)BIO_get_mem_data(text, &subject);
  const td_token *token =
      td_tokens_find_subject(&policy->tokens, (td_span){(const uint8_t *)subject, size});
  BIO_free(text);
  return principal_of(token);
}

static td_code explain_refusal(const td_access_policy *policy, const td_link *link,
                               const td_credentials *credentials, td_error *error) {
  if (goes_by_user(policy, link->ip))
    return td_fail(error,
                   td_owner_is_worth_retrying(link->owner) ? TD_UNAVAILABLE : TD_UNAUTHENTICATED,
                   "the daemon admits only its own user and root on loopback, and the peer is %s; "
                   "start it with --tokens, or with --allow %s to admit every local user",
                   td_owner_describe(link->owner).text, loopback_network(link->ip));
  if (!policy->needs_credentials)
    return refuse("the peer's address is not on the daemon's --allow list", error);
  if (!keeps_secrets(link))
    return refuse("a peer on another host must use TLS (tls:HOST:PORT), or be on the daemon's "
                  "--allow list",
                  error);
  if (credentials->has_token) return refuse("the token is not valid", error);
  if (td_tls_trusts(policy->tls, link->tls))
    return refuse("no line of the daemon's tokens file has the certificate's subject", error);
  return refuse("the daemon wants a token or a client certificate", error);
}

// The order is that of the table in docs/security.md. A token that limits its holder does so
// wherever the holder comes from, and so its holder gains nothing when the token is revoked.
static const td_principal *identify(const td_access_policy *policy, const td_link *link,
                                    const td_credentials *credentials) {
  const td_token *token = keeps_secrets(link) ? td_tokens_find(&policy->tokens, credentials) : NULL;
  if (token ? token->has_options : credentials->has_token && policy->has_had_options)
    return principal_of(token);
  bool is_certified = td_tls_trusts(policy->tls, link->tls);
  const td_principal *subject = is_certified ? find_by_subject(policy, link) : NULL;
  if (subject) return subject;
  if (is_trusted(policy, link) || (is_certified && !policy->has_had_subjects))
    return &td_trusted_peer;
  return principal_of(token);
}

static td_code authenticate(const td_access_policy *policy, const td_link *link,
                            td_credentials *credentials, td_error *error) {
  td_credentials_fini(credentials);
  if (link->needs_tls && !link->tls)
    return refuse("this port takes only TLS; write its address as tls:HOST:PORT", error);
  credentials->principal = td_principal_retain(identify(policy, link, credentials));
  return credentials->principal ? TD_OK : explain_refusal(policy, link, credentials, error);
}

td_code td_gate_authenticate(td_gate *gate, const td_link *link, td_credentials *credentials,
                             td_error *error) {
  pthread_rwlock_rdlock(&gate->lock);
  credentials->generation = gate->generation;
  td_code code = authenticate(&gate->policy, link, credentials, error);
  pthread_rwlock_unlock(&gate->lock);
  return code;
}

static td_code check_callee(const td_access_policy *policy, td_ip ip, td_owner owner,
                            td_error *error) {
  if (is_trusted(policy, &(td_link){.ip = ip, .owner = owner})) return TD_OK;
  if (goes_by_user(policy, ip))
    return td_fail(error, TD_PERMISSION_DENIED,
                   "the daemon calls only its own user and root on loopback, and the listener "
                   "belongs to %s; add --allow %s to trust every local user",
                   td_owner_describe(owner).text, loopback_network(ip));
  return td_fail(error, TD_PERMISSION_DENIED,
                 "the daemon calls only addresses that it admits in cleartext; add --allow %s",
                 td_ip_text(ip).text);
}

td_code td_gate_check_callee(td_gate *gate, td_ip ip, td_owner owner, td_error *error) {
  pthread_rwlock_rdlock(&gate->lock);
  td_code code = check_callee(&gate->policy, ip, owner, error);
  pthread_rwlock_unlock(&gate->lock);
  return code;
}
