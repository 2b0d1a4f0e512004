// The record of who changed what, and of who was refused. Changes go to the file of --audit-log, as
// lines of JSON. Refusals go there too, and always to the daemon's log. Thread-safe.
#ifndef TD_DAEMON_ACCESS_AUDIT_LOG_H
#define TD_DAEMON_ACCESS_AUDIT_LOG_H

#include "daemon/log.h"
#include "service/audit.h"

typedef struct td_audit_log {
  td_logger *logger;
  pthread_mutex_t lock;
  int fd;        // -1 if there is no file.
  bool is_torn;  // The last line was not written whole.
  uint64_t lost; // The lines that could not be written since the last that was.
} td_audit_log;

void td_audit_log_init(td_audit_log *log, td_logger *logger);

// Opens a file for td_audit_log_use, and makes it if need be. Fails with TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_audit_file_open(const char *path, int *out_fd, td_error *error);

// Takes over the descriptor, which may be -1, and closes the one before.
void td_audit_log_use(td_audit_log *log, int fd);

// Has the service's records go to the log. Call it before the service has peers.
void td_audit_log_attach(td_audit_log *log, td_audit *audit);

#endif
