// One peer's socket, with or without TLS. No function in this header blocks.
#ifndef TD_DAEMON_CONNECTION_LINK_H
#define TD_DAEMON_CONNECTION_LINK_H

#include <openssl/types.h>
#include <sys/uio.h>

#include "base/text.h"
#include "daemon/access/network.h"
#include "daemon/connection/splicer.h"
#include "net/owner.h"

typedef struct td_link {
  int socket;
  td_ip ip; // The peer's address.
  uint16_t port;
  td_owner owner; // The user of a peer on this host, as found when the connection was made.
  bool needs_tls; // The listener that accepted the link takes only TLS.
  bool is_public; // That listener is a Unix socket to which every user can connect.
  SSL *tls;
  bool has_input_pending; // OpenSSL may hold input that the socket does not report.
  bool is_broken;
  bool is_wide;        // td_tcp_grow_send_buffer has nothing more to do for the socket.
  unsigned threshold;  // The socket's SO_RCVLOWAT, in which 0 stands for 1.
  unsigned reads_left; // How many more system calls OpenSSL may make before it must return.
  bool is_passing;     // The next write is to carry `passed`.
  int passed[2];
} td_link;

// Frees the TLS state and closes the socket, which may be -1.
void td_link_fini(td_link *link);

// Returns the peer's name, for the log.
td_phrase td_link_name(const td_link *link);

// The functions that move data return one of these values if they have no size to return.
enum { TD_LINK_AGAIN = -1, TD_LINK_BROKEN = -2 };

// Gives the first byte that waits in the socket, and leaves it there. A peer that has hung up
// counts as broken.
int td_link_peek(td_link *link);

// Takes over `tls`, and returns false if that is NULL or unusable. The link must not move again.
bool td_link_start_tls(td_link *link, SSL *tls);

// Continues the TLS handshake. Gives the poll events to wait for, or 0 when the handshake is done.
TD_MUST_USE td_code td_link_handshake(td_link *link, int *out_events, td_error *error);

// Both functions take two parts, of which the first may be empty, and return how much they moved. A
// read of 0 is the end of the input. A write that falls short must be followed by a write of the
// same bytes.
ssize_t td_link_read(td_link *link, struct iovec parts[2]);
ssize_t td_link_write(td_link *link, struct iovec parts[2]);

// Takes over two descriptors, which the next td_link_write passes over a Unix socket without TLS.
// The second may be -1.
void td_link_pass(td_link *link, const int descriptors[2]);

// Like td_link_write, but the second part is pinned and is not copied. The link must have no TLS.
ssize_t td_link_splice(td_link *link, td_splicer *splicer, struct iovec parts[2]);

// Tells the peer that nothing more will come.
void td_link_end_output(td_link *link);

// Has the socket count as readable only once it has this many bytes. If the threshold cannot be
// lowered the link breaks, since a short message would never be heard.
void td_link_set_threshold(td_link *link, unsigned size);

bool td_link_has_input(const td_link *link);

// Limits the data that waits unsent in the kernel to about `size` bytes, if the system's default is
// higher.
void td_link_limit_unsent(const td_link *link, uint64_t size);

// Has the kernel discard the unsent data when the link is closed. This is for a peer that has
// stopped reading.
void td_link_abandon(const td_link *link);

// Returns how many bytes the kernel still holds for the peer.
int td_link_unsent(const td_link *link);

// Any thread may call this function.
bool td_link_has_hung_up(const td_link *link);

#endif
