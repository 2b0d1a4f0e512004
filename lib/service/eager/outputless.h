// The ops of TensorFlow that have no outputs. An operation does not say how many it has, and the
// failure of one that we lack must be reported in another way if it has none.
#ifndef TD_SERVICE_EAGER_OUTPUTLESS_H
#define TD_SERVICE_EAGER_OUTPUTLESS_H

#include <stdbool.h>

bool td_is_outputless_op(const char *name);

#endif
