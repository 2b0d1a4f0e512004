// Finding the channels, and BiasAdd, which adds a number to each.
#include "runtime/kernels/nn/channels.h"

#include <inttypes.h>

#include "runtime/kernels/math/binary.h"
#include "tensor/view.h"

size_t td_kernel_channel_axis(const td_kernel_context *context, size_t rank) {
  bool is_second = td_kernel_attr_is(context, "data_format", "NCHW") ||
                   td_kernel_attr_is(context, "data_format", "NCDHW");
  return is_second ? 1 : rank - 1;
}

td_code td_kernel_check_channels(td_kernel_context *context, size_t input, const char *name,
                                 int64_t channels) {
  td_view view = td_kernel_input(context, input);
  if (view.rank == 1 && view.dims[0] == channels) return TD_OK;
  return td_kernel_refuse(context,
                          "%s must have shape [%" PRId64 "], one for each channel, but has %s",
                          name, channels, td_view_shape_text(&view).text);
}

static td_code compute_bias_add(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view value = td_kernel_input(context, 0);
  if (value.rank < 2)
    return td_kernel_refuse(context, "value must have rank 2 or more, but has shape %s",
                            td_view_shape_text(&value).text);
  size_t axis = td_kernel_channel_axis(context, value.rank);
  TD_TRY(td_kernel_check_channels(context, 1, "bias", value.dims[axis]));
  int64_t dims[TD_MAX_RANK];
  td_view bias = td_kernel_input(context, 1);
  bias.rank = value.rank - axis;
  bias.dims = dims;
  for (size_t i = 0; i < bias.rank; i++)
    dims[i] = i == 0 ? value.dims[axis] : 1;
  return td_binary_apply(context, &td_add_op, (const td_view[]){value, bias});
}

const td_builtin td_bias_ops[] = {
    {.name = "BiasAdd",
     .inputs = "value: T; bias: T",
     .outputs = "output: T",
     .attrs = "T: numbertype; data_format: {'NHWC', 'NCHW'} = 'NHWC'",
     .compute = compute_bias_add,
     .dtypes = TD_NUMBER_DTYPES},
    {0},
};
