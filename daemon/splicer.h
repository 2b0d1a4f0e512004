// Writes memory to a socket without copying it: the kernel takes the pages themselves, and may read
// them until the peer has. See td_tensor_pin. One loop's connections share one.
#ifndef TD_DAEMON_SPLICER_H
#define TD_DAEMON_SPLICER_H

#include <stdbool.h>
#include <sys/uio.h>

typedef struct td_splicer {
  bool is_usable;
  int pipe[2]; // It is empty between calls.
  int sink;    // For what a socket did not take.
} td_splicer;

// It is left unusable where the system lacks something, or would gain nothing.
void td_splicer_init(td_splicer *splicer);
void td_splicer_fini(td_splicer *splicer);

// Like `send`, on a socket that does not block. If it becomes unusable, the error is EINTR.
ssize_t td_splicer_send(td_splicer *splicer, int socket, struct iovec data);

#endif
