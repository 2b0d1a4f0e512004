#include "daemon/access/audit_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/limits.h"

// A line has at most two names, and JSON's escapes at most triple a name's size.
enum { LINE_SIZE = 8 * TD_MAX_NAME_SIZE, MILLION = 1000000 };

void td_audit_log_init(td_audit_log *log, td_logger *logger) {
  *log = (td_audit_log){.logger = logger, .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};
}

// A pipe whose reader has stopped must lose lines, and not stop the daemon.
td_code td_audit_file_open(const char *path, int *out_fd, td_error *error) {
  *out_fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
  if (*out_fd >= 0) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "cannot open the audit log %s: %s",
                 td_quote(path).text, strerror(errno));
}

void td_audit_log_use(td_audit_log *log, int fd) {
  pthread_mutex_lock(&log->lock);
  td_close(log->fd);
  log->fd = fd;
  pthread_mutex_unlock(&log->lock);
}

static td_phrase format_time(uint64_t microseconds) {
  td_phrase time;
  struct tm parts;
  gmtime_r(&(time_t){(time_t)(microseconds / MILLION)}, &parts);
  size_t size = strftime(time.text, sizeof time.text, "%FT%T", &parts);
  snprintf(time.text + size, sizeof time.text - size, ".%06" PRIu64 "Z", microseconds % MILLION);
  return time;
}

// Returns 0 or an errno. The caller holds the lock.
static int write_line(td_audit_log *self, json_t *record) {
  char line[LINE_SIZE] = "\n";
  size_t room = sizeof line - 2;
  if (self->lost) json_object_set_new(record, "lost_before", json_integer((json_int_t)self->lost));
  size_t size = json_dumpb(record, line + 1, room, JSON_COMPACT | JSON_ENSURE_ASCII);
  if (size == 0 || size > room) return ENOMEM;
  line[++size] = '\n';
  size += self->is_torn;
  ssize_t written = write(self->fd, line + !self->is_torn, size);
  if (written < 0) return errno;
  self->is_torn = (size_t)written < size;
  return self->is_torn ? ENOSPC : 0;
}

// Takes over the record, which is NULL if there was no memory for it.
static void append(td_audit_log *self, json_t *record) {
  pthread_mutex_lock(&self->lock);
  int errnum = self->fd < 0 ? 0 : write_line(self, record);
  self->lost = errnum ? self->lost + 1 : 0;
  pthread_mutex_unlock(&self->lock);
  json_decref(record);
  if (errnum)
    td_log_rationed(self->logger, TD_LOG_ERROR, "the audit log has lost a line: %s",
                    strerror(errnum));
}

static json_t *begin_record(const td_principal *principal, const char *peer, const char *action) {
  return json_pack("{s:s, s:s*, s:s, s:s}", "time", format_time(td_wall_now()).text, "who",
                   *principal->name ? principal->name : NULL, "peer", peer, "action", action);
}

static void record_change(void *log, const td_principal *principal, const char *peer,
                          const td_deed *deed) {
  json_t *record = begin_record(principal, peer, deed->action);
  json_object_set_new(record, "name", json_string(deed->name));
  if (deed->source) json_object_set_new(record, "from", json_string(deed->source));
  if (deed->version)
    json_object_set_new(record, "version", json_integer((json_int_t)deed->version));
  if (deed->is_uncertain) json_object_set_new(record, "uncertain", json_true());
  append(log, record);
}

static void record_refusal(void *log, const td_principal *principal, const char *peer,
                           const char *action, const td_error *cause) {
  td_audit_log *self = log;
  if (!td_log_refusal(self->logger, principal->name, "refused %s's %s from %s: %s", principal->name,
                      action, peer, cause->message))
    return;
  json_t *record = begin_record(principal, peer, action);
  json_object_set_new(record, "refused", json_string(cause->message));
  append(self, record);
}

void td_audit_log_attach(td_audit_log *log, td_audit *audit) {
  audit->context = log;
  audit->record_change = record_change;
  audit->record_refusal = record_refusal;
}
