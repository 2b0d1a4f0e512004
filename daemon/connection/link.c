#include "daemon/connection/link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"
#include "net/tcp.h"
#include "net/tls_cause.h"

enum {
  // One system call reads several records. OpenSSL frees the buffer when it is empty.
  TLS_READ_SIZE = 128 << 10,
  TLS_READS = 32,
  // By default, Linux lets the send buffers of TCP and Unix sockets reach these sizes.
  USUAL_TCP_BUFFER = 4 << 20,
  USUAL_UNIX_BUFFER = 208 << 10,
  LEAST_BUFFER = 32 << 10,
};

static void close_passed(td_link *link) {
  for (size_t i = 0; link->is_passing && i < TD_COUNT_OF(link->passed); i++)
    td_close(link->passed[i]);
  link->is_passing = false;
}

void td_link_fini(td_link *link) {
  close_passed(link);
  SSL_free(link->tls);
  td_close(link->socket);
}

td_phrase td_link_name(const td_link *link) {
  td_phrase name = {"a local peer"};
  struct ucred peer;
  if (link->ip.size == 0 &&
      getsockopt(link->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0)
    snprintf(name.text, sizeof name.text, "a local peer (pid %d, uid %u)", peer.pid, peer.uid);
  char host[INET6_ADDRSTRLEN];
  bool is_v4 = link->ip.size == 4;
  if (link->ip.size && inet_ntop(is_v4 ? AF_INET : AF_INET6, link->ip.bytes, host, sizeof host))
    snprintf(name.text, sizeof name.text, is_v4 ? "%s:%u" : "[%s]:%u", host, link->port);
  return name;
}

static ssize_t outcome(ssize_t result) {
  if (result >= 0) return result;
  return errno == EAGAIN || errno == EINTR ? TD_LINK_AGAIN : TD_LINK_BROKEN;
}

int td_link_peek(td_link *link) {
  uint8_t byte;
  ssize_t result = outcome(recv(link->socket, &byte, 1, MSG_PEEK));
  return result == 1 ? byte : result == 0 ? TD_LINK_BROKEN : (int)result;
}

// OpenSSL keeps reading until it has application data, and a peer can send other records for ever.
// So each call into OpenSSL gets a limited number of reads.
static long ration_reads(BIO *socket, int operation, const char *data, size_t size, int number,
                         long long_number, int result, size_t *processed) {
  (void)data;
  (void)size;
  (void)number;
  (void)long_number;
  (void)processed;
  td_link *link = (td_link *)BIO_get_callback_arg(socket);
  if (operation != BIO_CB_READ) return result;
  if (link->reads_left == 0) {
    BIO_set_retry_read(socket);
    return -1;
  }
  link->reads_left--;
  return result;
}

bool td_link_start_tls(td_link *link, SSL *tls) {
  if (!tls || !SSL_set_fd(tls, link->socket)) {
    SSL_free(tls);
    return false;
  }
  BIO_set_callback_arg(SSL_get_rbio(tls), (char *)link);
  BIO_set_callback_ex(SSL_get_rbio(tls), ration_reads);
  link->tls = tls;
  return true;
}

td_code td_link_handshake(td_link *link, int *out_events, td_error *error) {
  link->reads_left = TLS_READS;
  int status = SSL_get_error(link->tls, SSL_accept(link->tls));
  *out_events = status == SSL_ERROR_WANT_READ    ? POLLIN
                : status == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                 : 0;
  if (*out_events) return TD_OK;
  if (status == SSL_ERROR_NONE) {
    SSL_set_default_read_buffer_len(link->tls, TLS_READ_SIZE);
    link->has_input_pending = SSL_has_pending(link->tls);
    return TD_OK;
  }
  link->is_broken = true;
  long verdict = SSL_get_verify_result(link->tls);
  const char *cause = td_tls_cause();
  if (verdict == X509_V_OK)
    return td_fail(error, TD_UNAUTHENTICATED, "the TLS handshake failed: %s", cause);
  return td_fail(error, TD_UNAUTHENTICATED, "its certificate is not accepted: %s",
                 X509_verify_cert_error_string(verdict));
}

// Classifies a TLS read or write that has moved nothing. `retry_status` is the one status which
// means that the call should be tried again later.
static ssize_t tls_outcome(td_link *link, int retry_status) {
  int status = SSL_get_error(link->tls, 0);
  ERR_clear_error();
  if (status == retry_status) return TD_LINK_AGAIN;
  if (status == SSL_ERROR_ZERO_RETURN && retry_status == SSL_ERROR_WANT_READ) return 0;
  link->is_broken = true;
  return TD_LINK_BROKEN;
}

// Once some data has been read, the second part takes only the input that OpenSSL holds already,
// which saves a system call.
static ssize_t read_tls(td_link *link, const struct iovec parts[2]) {
  link->reads_left = TLS_READS;
  size_t total = 0;
  for (size_t i = 0; i < 2; i++) {
    for (size_t done = 0, size; done < parts[i].iov_len; done += size, total += size) {
      if (i == 1 && total > 0 && !link->has_input_pending) break;
      if (SSL_read_ex(link->tls, (char *)parts[i].iov_base + done, parts[i].iov_len - done,
                      &size)) {
        link->has_input_pending = SSL_has_pending(link->tls);
        continue;
      }
      ssize_t result = tls_outcome(link, SSL_ERROR_WANT_READ);
      link->has_input_pending = result != TD_LINK_AGAIN;
      return total > 0 ? (ssize_t)total : result;
    }
  }
  return (ssize_t)total;
}

static ssize_t write_records(td_link *link, const struct iovec parts[2]) {
  size_t total = 0;
  for (size_t i = 0; i < 2; i++) {
    for (size_t done = 0, size; done < parts[i].iov_len; done += size, total += size) {
      if (SSL_write_ex(link->tls, (char *)parts[i].iov_base + done, parts[i].iov_len - done, &size))
        continue;
      ssize_t result = tls_outcome(link, SSL_ERROR_WANT_WRITE);
      return total > 0 && result == TD_LINK_AGAIN ? (ssize_t)total : result;
    }
  }
  return (ssize_t)total;
}

// OpenSSL makes a system call for each record. While the socket is corked, those share packets.
static ssize_t write_tls(td_link *link, const struct iovec parts[2]) {
  bool corks = link->ip.size > 0 && parts[0].iov_len + parts[1].iov_len > SSL3_RT_MAX_PLAIN_LENGTH;
  if (corks) td_socket_set(link->socket, IPPROTO_TCP, TCP_CORK, true);
  ssize_t result = write_records(link, parts);
  if (corks) td_socket_set(link->socket, IPPROTO_TCP, TCP_CORK, false);
  return result;
}

ssize_t td_link_read(td_link *link, struct iovec parts[2]) {
  if (link->tls) return link->is_broken ? TD_LINK_BROKEN : read_tls(link, parts);
  return outcome(parts[0].iov_len
                     ? recvmsg(link->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)
                     : recv(link->socket, parts[1].iov_base, parts[1].iov_len, 0));
}

void td_link_pass(td_link *link, const int descriptors[2]) {
  close_passed(link);
  memcpy(link->passed, descriptors, sizeof link->passed);
  link->is_passing = true;
}

// If the kernel refuses the descriptors, the bytes go without them, and the peer makes do.
static ssize_t write_passing(td_link *link, struct iovec parts[2]) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof link->passed)] = {0};
  size_t size = link->passed[1] < 0 ? sizeof(int) : sizeof link->passed;
  struct msghdr message = {.msg_iov = parts,
                           .msg_iovlen = 2,
                           .msg_control = control,
                           .msg_controllen = CMSG_SPACE(size)};
  struct cmsghdr *head = CMSG_FIRSTHDR(&message);
  *head = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(head), link->passed, size);
  ssize_t result = outcome(sendmsg(link->socket, &message, 0));
  if (result != TD_LINK_AGAIN) close_passed(link);
  return result == TD_LINK_BROKEN ? TD_LINK_AGAIN : result;
}

static ssize_t write_plainly(td_link *link, struct iovec parts[2]) {
  if (link->is_passing) return write_passing(link, parts);
  return outcome(parts[1].iov_len
                     ? sendmsg(link->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)
                     : send(link->socket, parts[0].iov_base, parts[0].iov_len, 0));
}

static ssize_t widen_if_short(td_link *link, const struct iovec parts[2], ssize_t result) {
  if (result < (ssize_t)(parts[0].iov_len + parts[1].iov_len) && !link->is_wide)
    link->is_wide = td_tcp_grow_send_buffer(link->socket);
  return result;
}

ssize_t td_link_write(td_link *link, struct iovec parts[2]) {
  if (link->is_broken) return TD_LINK_BROKEN;
  return widen_if_short(link, parts,
                        link->tls ? write_tls(link, parts) : write_plainly(link, parts));
}

ssize_t td_link_splice(td_link *link, td_splicer *splicer, struct iovec parts[2]) {
  ssize_t head =
      parts[0].iov_len ? outcome(send(link->socket, parts[0].iov_base, parts[0].iov_len, 0)) : 0;
  if (head != (ssize_t)parts[0].iov_len) return head;
  ssize_t body = outcome(td_splicer_send(splicer, link->socket, parts[1]));
  return widen_if_short(link, parts, body >= 0 ? head + body : head > 0 ? head : body);
}

void td_link_end_output(td_link *link) {
  if (link->tls && !link->is_broken) SSL_shutdown(link->tls);
  if (link->tls) ERR_clear_error();
  SSL_free(link->tls);
  link->tls = NULL;
  link->has_input_pending = false;
  shutdown(link->socket, SHUT_WR);
}

void td_link_set_threshold(td_link *link, unsigned size) {
  if (size == link->threshold) return;
  if (setsockopt(link->socket, SOL_SOCKET, SO_RCVLOWAT, &size, sizeof size) == 0) {
    link->threshold = size;
  } else if (size < link->threshold) {
    link->is_broken = true;
    shutdown(link->socket, SHUT_RDWR); // The loop then sees a hang-up, and closes the connection.
  }
}

static bool has_event(const td_link *link, short event) {
  return poll(&(struct pollfd){.fd = link->socket, .events = event}, 1, 0) > 0;
}

bool td_link_has_input(const td_link *link) {
  return link->has_input_pending || has_event(link, POLLIN);
}

// Linux doubles the size that SO_SNDBUF is given. TCP_NOTSENT_LOWAT leaves out what is in flight,
// so a long link keeps its rate.
void td_link_limit_unsent(const td_link *link, uint64_t size) {
  size = td_max(size, LEAST_BUFFER);
  if (link->ip.size == 0 && size < USUAL_UNIX_BUFFER)
    td_socket_set(link->socket, SOL_SOCKET, SO_SNDBUF, size / 2);
  if (link->ip.size > 0 && size < USUAL_TCP_BUFFER)
    td_socket_set(link->socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, size);
}

void td_link_abandon(const td_link *link) {
  setsockopt(link->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = true},
             sizeof(struct linger));
}

int td_link_unsent(const td_link *link) {
  int size = 0;
  ioctl(link->socket, SIOCOUTQ, &size);
  return size;
}

bool td_link_has_hung_up(const td_link *link) {
  return has_event(link, POLLRDHUP);
}
