// A tensor's first values, range, mean and count of NaNs, worked out as its data streams past.
#ifndef TD_CLI_SUMMARY_H
#define TD_CLI_SUMMARY_H

#include <jansson.h>

#include "tensord/client.h"

enum { TD_MAX_FIRST_VALUES = 1000 };

// Reads the tensor's data from the fetch under way, and sets "values", "min", "max", "mean" and
// "nan_count" in `object`. The range and the mean leave NaNs out, and what does not apply is null.
// JSON has no number for some values: those are strings, and a complex number is a pair.
TD_MUST_USE td_code td_summarize(td_client *client, const td_view *view, size_t first_count,
                                 json_t *object, td_error *error);

#endif
