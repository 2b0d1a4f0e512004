// The channels of a layer's input, which the attribute data_format puts second or last.
#ifndef TD_RUNTIME_KERNELS_NN_CHANNELS_H
#define TD_RUNTIME_KERNELS_NN_CHANNELS_H

#include "runtime/kernels/support/loops.h"

size_t td_kernel_channel_axis(const td_kernel_context *context, size_t rank);

// Checks that an input is a vector with a number for each channel.
TD_MUST_USE td_code td_kernel_check_channels(td_kernel_context *context, size_t input,
                                             const char *name, int64_t channels);

#endif
