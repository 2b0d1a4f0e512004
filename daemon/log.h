// The daemon's log: one line on standard error for each event. Any thread may write to it.
#ifndef TD_DAEMON_LOG_H
#define TD_DAEMON_LOG_H

#include "base/error.h"

typedef enum td_level { TD_LOG_ERROR, TD_LOG_WARNING, TD_LOG_INFO } td_level;

// Control characters in the text are escaped, so a line cannot be forged.
void td_log(td_level level, const char *format, ...) TD_PRINTF(2);

#endif
