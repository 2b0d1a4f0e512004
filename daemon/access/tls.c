#include "daemon/access/tls.h"

#include <openssl/err.h>

#include "base/text.h"
#include "daemon/access/secret.h"
#include "net/tls_cause.h"

enum { MAX_CHAIN_SIZE = 32 << 10 };

// TLS 1.2 is limited to the ciphers that TLS 1.3 and HTTP/2 would allow too.
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

static td_code fail_file(const char *what, const char *path, td_error *error) {
  return td_fail(error, TD_INVALID_ARGUMENT, "cannot use %s as %s in PEM: %s", td_quote(path).text,
                 what, td_tls_cause());
}

// Without this callback, OpenSSL would ask for an encrypted key's password at the terminal.
static int refuse_password(char *buffer, int size, int is_for_writing, void *context) {
  (void)buffer;
  (void)size;
  (void)is_for_writing;
  (void)context;
  return -1;
}

static td_code load_files(SSL_CTX *context, const td_config *config, td_error *error) {
  SSL_CTX_set_default_passwd_cb(context, refuse_password);
  if (!SSL_CTX_use_certificate_chain_file(context, config->tls_cert))
    return fail_file("a certificate", config->tls_cert, error);
  if (!SSL_CTX_use_PrivateKey_file(context, config->tls_key, SSL_FILETYPE_PEM) ||
      !SSL_CTX_check_private_key(context))
    return fail_file("the certificate's unencrypted key", config->tls_key, error);
  TD_TRY(td_check_secret(config->tls_key, error));
  if (!config->tls_client_ca) return TD_OK;
  if (!SSL_CTX_load_verify_file(context, config->tls_client_ca))
    return fail_file("certificates of authorities", config->tls_client_ca, error);
  // A peer without a certificate may have a token.
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
  return TD_OK;
}

// If a client offers neither protocol, or uses no ALPN, its first bytes choose the protocol, as
// they do for every client.
static int choose_protocol(SSL *tls, const unsigned char **out_name, unsigned char *out_size,
                           const unsigned char *offered, unsigned offered_size, void *unused) {
  (void)tls;
  (void)unused;
  static const unsigned char ours[] = "\2h2\10http/1.1";
  bool is_agreed =
      offered_size > 0 &&
      SSL_select_next_proto((unsigned char **)out_name, out_size, ours, sizeof ours - 1, offered,
                            offered_size) == OPENSSL_NPN_NEGOTIATED;
  return is_agreed ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

// TLS sessions are never resumed, so each connection is checked against the current policy.
static bool tune(SSL_CTX *context) {
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                   // Frames carry their own lengths, so truncation is detected
                                   // anyway.
                                   SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_max_cert_list(context, MAX_CHAIN_SIZE);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
  bool is_recent = SSL_CTX_get_min_proto_version(context) >= TLS1_2_VERSION;
  return (is_recent || SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) &&
         SSL_CTX_set_num_tickets(context, 0) && SSL_CTX_set_cipher_list(context, CIPHERS);
}

td_code td_tls_load(const td_config *config, td_logger *logger, SSL_CTX **out_context,
                    td_error *error) {
  *out_context = NULL;
  if (!config->tls_cert && !config->tls_key && !config->tls_client_ca) return TD_OK;
  if (!config->tls_cert || !config->tls_key)
    return td_fail(error, TD_INVALID_ARGUMENT, "TLS needs both --tls-cert and --tls-key");
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  td_code code = context && tune(context)
                     ? load_files(context, config, error)
                     : td_fail(error, TD_INTERNAL, "cannot set up TLS: %s", td_tls_cause());
  if (code) {
    SSL_CTX_free(context);
    return code;
  }
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0)
    td_log(logger, TD_LOG_WARNING, "the certificate in %s has expired",
           td_quote(config->tls_cert).text);
  *out_context = context;
  return TD_OK;
}

bool td_tls_trusts(SSL_CTX *context, const SSL *tls) {
  X509 *certificate = tls ? SSL_get0_peer_certificate(tls) : NULL;
  if (!context || !certificate || SSL_CTX_get_verify_mode(context) == SSL_VERIFY_NONE) return false;
  if (SSL_get_SSL_CTX(tls) == context) return SSL_get_verify_result(tls) == X509_V_OK;
  X509_STORE_CTX *check = X509_STORE_CTX_new();
  bool is_trusted = check &&
                    X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context), certificate,
                                        SSL_get_peer_cert_chain(tls)) &&
                    X509_STORE_CTX_set_default(check, "ssl_client") && X509_verify_cert(check) == 1;
  X509_STORE_CTX_free(check);
  ERR_clear_error();
  return is_trusted;
}

BIO *td_tls_subject(const SSL *tls) {
  const X509_NAME *subject = X509_get_subject_name(SSL_get0_peer_certificate(tls));
  BIO *text = BIO_new(BIO_s_mem());
  if (text && X509_NAME_print_ex(text, subject, 0, XN_FLAG_RFC2253) >= 0) return text;
  BIO_free(text);
  ERR_clear_error();
  return NULL;
}
