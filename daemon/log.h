// The daemon's log: one line on standard error for each event. Any thread may write to it.
#ifndef TD_DAEMON_LOG_H
#define TD_DAEMON_LOG_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"

typedef enum td_level {
  TD_LOG_ERROR,
  TD_LOG_WARNING,
  TD_LOG_INFO,
  TD_LOG_DEBUG,
  TD_LEVELS
} td_level;

TD_MUST_USE td_code td_level_parse(const char *text, td_level *out_level, td_error *error);

typedef struct td_logger {
  _Atomic td_level level; // The most detailed level that is written.
  bool is_journal;
  pthread_mutex_t lock;
  struct td_log_ration {
    uint64_t since;
    uint64_t asked; // How many lines were asked for after the time `since`.
  } rations[TD_LEVELS];
  LIST_HEAD(, td_refused) refused; // Those who have been refused lately, each with its ration.
} td_logger;

void td_logger_init(td_logger *logger);

static inline bool td_is_logged(const td_logger *logger, td_level level) {
  return level <= logger->level;
}

// Control characters in the text are escaped, so a line cannot be forged.
void td_log(td_logger *logger, td_level level, const char *format, ...) TD_PRINTF(3);

// Logs an event that a peer can cause at will. Past a level's ration, lines are only counted.
void td_log_rationed(td_logger *logger, td_level level, const char *format, ...) TD_PRINTF(3);

// Logs a refusal as a warning, whatever the logger's level. Each principal's name has a ration of
// its own, and so have strangers, whose name is empty; so nobody's refusals can crowd out
// another's. Returns whether the line was within the ration.
bool td_log_refusal(td_logger *logger, const char *who, const char *format, ...) TD_PRINTF(3);

// Logs how many lines were left out of each ration whose time is up or, if `is_last`, of every
// ration.
void td_logger_flush(td_logger *logger, bool is_last);

#endif
