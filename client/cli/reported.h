// Showing what a daemon reports of its peers. Any text or number of theirs may be false or extreme.
#ifndef TD_CLI_REPORTED_H
#define TD_CLI_REPORTED_H

#include <jansson.h>

#include "base/text.h"

// Rounds down, to the largest unit of which there are two.
td_phrase td_format_duration(uint64_t milliseconds);

// JSON can carry only UTF-8, so any other text is escaped. The second gives null for an empty text.
json_t *td_text_json(const char *text);
json_t *td_optional_text_json(const char *text);

// Gives at most INT64_MAX.
json_t *td_count_json(uint64_t count);

// Returns from 0 to 100, and 100 only if the part is all of a whole that is not 0.
unsigned td_percent(uint64_t part, uint64_t whole);

#endif
