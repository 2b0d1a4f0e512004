#include "daemon/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory/allocator.h"
#include "base/text.h"

enum { RATION_LINES = 20, RATION_MICROSECONDS = 10000000 };

static const struct {
  const char *name;
  const char *label;
  int priority;
} levels[TD_LEVELS] = {
    [TD_LOG_ERROR] = {"error", "error: ", LOG_ERR},
    [TD_LOG_WARNING] = {"warning", "warning: ", LOG_WARNING},
    [TD_LOG_INFO] = {"info", "", LOG_INFO},
    [TD_LOG_DEBUG] = {"debug", "debug: ", LOG_DEBUG},
};

td_code td_level_parse(const char *text, td_level *out_level, td_error *error) {
  for (*out_level = 0; *out_level < TD_LEVELS; ++*out_level) {
    if (strcmp(text, levels[*out_level].name) == 0) return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT, "%s is not one of error, warning, info and debug",
                 td_quote(text).text);
}

// systemd names the journal's stream by its device and inode, since a child may have redirected it.
static bool is_journal(int fd) {
  const char *stream = getenv("JOURNAL_STREAM");
  struct stat status;
  if (!stream || fstat(fd, &status) != 0) return false;
  char identity[48];
  snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)status.st_dev,
           (uintmax_t)status.st_ino);
  return strcmp(stream, identity) == 0;
}

void td_logger_init(td_logger *logger) {
  *logger = (td_logger){.level = TD_LOG_INFO,
                        .is_journal = is_journal(STDERR_FILENO),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((format(printf, 3, 0))) static void
write_line(const td_logger *logger, td_level level, const char *format, va_list arguments) {
  char text[2048];
  char escaped[sizeof text];
  vsnprintf(text, sizeof text, format, arguments);
  td_escape(text, strlen(text), escaped, sizeof escaped);
  if (logger->is_journal)
    fprintf(stderr, "<%d>%s\n", levels[level].priority, escaped);
  else
    fprintf(stderr, "tensord: %s%s\n", levels[level].label, escaped);
}

void td_log(td_logger *logger, td_level level, const char *format, ...) {
  if (!td_is_logged(logger, level)) return;
  va_list arguments;
  va_start(arguments, format);
  write_line(logger, level, format, arguments);
  va_end(arguments);
}

// The caller holds the lock.
static bool ask(struct td_log_ration *ration) {
  if (ration->asked == 0) ration->since = td_steady_now();
  return ++ration->asked <= RATION_LINES;
}

void td_log_rationed(td_logger *logger, td_level level, const char *format, ...) {
  if (!td_is_logged(logger, level)) return;
  pthread_mutex_lock(&logger->lock);
  bool is_granted = ask(&logger->rations[level]);
  pthread_mutex_unlock(&logger->lock);
  if (!is_granted) return;
  va_list arguments;
  va_start(arguments, format);
  write_line(logger, level, format, arguments);
  va_end(arguments);
}

// Refusals

struct td_refused {
  LIST_ENTRY(td_refused) link;
  struct td_log_ration ration;
  char who[];
};

// Short of memory, the ration is that of the other warnings. The caller holds the lock.
static struct td_log_ration *ration_of(td_logger *logger, const char *who) {
  struct td_refused *refused;
  LIST_FOREACH (refused, &logger->refused, link) {
    if (strcmp(refused->who, who) == 0) return &refused->ration;
  }
  refused = td_allocate_zeroed(NULL, sizeof *refused + strlen(who) + 1, NULL);
  if (!refused) return &logger->rations[TD_LOG_WARNING];
  memcpy(refused->who, who, strlen(who) + 1);
  LIST_INSERT_HEAD(&logger->refused, refused, link);
  return &refused->ration;
}

bool td_log_refusal(td_logger *logger, const char *who, const char *format, ...) {
  pthread_mutex_lock(&logger->lock);
  bool is_granted = ask(ration_of(logger, who));
  pthread_mutex_unlock(&logger->lock);
  if (!is_granted) return false;
  va_list arguments;
  va_start(arguments, format);
  write_line(logger, TD_LOG_WARNING, format, arguments);
  va_end(arguments);
  return true;
}

// Flushing

TD_PRINTF(3) static void log_always(td_logger *logger, td_level level, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(logger, level, format, arguments);
  va_end(arguments);
}

// Starts the ration anew if its time is up, and then returns how many lines it has left out.
static uint64_t settle(struct td_log_ration *ration, bool is_last) {
  if (!is_last && td_steady_now() - ration->since < RATION_MICROSECONDS) return 0;
  uint64_t left_out = ration->asked > RATION_LINES ? ration->asked - RATION_LINES : 0;
  ration->asked = 0;
  return left_out;
}

void td_logger_flush(td_logger *logger, bool is_last) {
  pthread_mutex_lock(&logger->lock);
  for (td_level level = 0; level < TD_LEVELS; level++) {
    uint64_t count = settle(&logger->rations[level], is_last);
    if (count) log_always(logger, level, "left out %" PRIu64 " more lines about peers", count);
  }
  for (struct td_refused *each = LIST_FIRST(&logger->refused), *next; each; each = next) {
    next = LIST_NEXT(each, link);
    uint64_t count = settle(&each->ration, is_last);
    if (count)
      log_always(logger, TD_LOG_WARNING, "left out %" PRIu64 " more refusals of %s", count,
                 *each->who ? each->who : "strangers");
    if (each->ration.asked > 0) continue;
    LIST_REMOVE(each, link);
    td_deallocate(NULL, each, sizeof *each + strlen(each->who) + 1);
  }
  pthread_mutex_unlock(&logger->lock);
}
