// Einsum, as a batch of matrix products. Each label has a role, by the tensors that have it. The
// operands are laid out as [batch, rows, depth] and [batch, depth, columns], and the product,
// [batch, rows, columns], is copied to the output's order. A copy is made only where the order
// differs. A single operand is laid out in the same way, and is then the product.
#include "runtime/kernels/math/equation.h"
#include "runtime/kernels/math/products.h"
#include "runtime/kernels/support/convert.h"
#include "runtime/kernels/support/items.h"
#include "runtime/kernels/support/loops.h"

// A role is the set of tensors that have a label. A label that is only in A, or only in B, is
// summed away before the product.
enum { A = 1, B = 2, OUT = 4 };
enum { BATCH = A | B | OUT, ROWS = A | OUT, COLUMNS = B | OUT, DEPTH = A | B, ROLE_END = 8 };

typedef struct einsum {
  td_kernel_context *context;
  td_equation equation;
  td_dtype dtype;
  size_t item_size;
  // The distance between the elements along each label, in the two inputs and in the output. It is
  // 0 where the tensor lacks the label, or has it on an axis of length 1.
  uint64_t strides[3][TD_LABEL_END];
  td_labels by_role[ROLE_END];
  uint64_t counts[ROLE_END]; // The product of the lengths of each role's labels.
} einsum;

// A label on several axes selects their diagonal, so their strides add up.
static void find_strides(const td_labels *labels, const int64_t *dims, uint64_t *strides) {
  uint64_t stride = 1;
  for (size_t axis = labels->count; axis-- > 0; stride *= (uint64_t)dims[axis]) {
    if (dims[axis] > 1) strides[labels->items[axis]] += stride;
  }
}

static unsigned role_of(const einsum *self, td_label label) {
  return (self->strides[0][label] ? A : 0) | (self->strides[1][label] ? B : 0) |
         (self->strides[2][label] ? OUT : 0);
}

// The labels of a role keep the output's order, or else an input's, which avoids most copies.
static void sort_labels(einsum *self) {
  const td_equation *equation = &self->equation;
  const td_labels *terms[] = {&equation->output, &equation->inputs[0], &equation->inputs[1]};
  bool is_sorted[TD_LABEL_END] = {false};
  for (size_t role = 0; role < ROLE_END; role++)
    self->counts[role] = 1;
  for (size_t i = 0; i < TD_COUNT_OF(terms); i++) {
    for (size_t axis = 0; axis < terms[i]->count; axis++) {
      td_label label = terms[i]->items[axis];
      if (is_sorted[label]) continue;
      is_sorted[label] = true;
      unsigned role = role_of(self, label);
      self->by_role[role].items[self->by_role[role].count++] = label;
      self->counts[role] *= (uint64_t)equation->lengths[label];
    }
  }
}

// An order of roles, the outermost first. Unused places are 0.
typedef struct layout {
  unsigned roles[4];
} layout;

// Plans the copy from a tensor with these strides to a dense array with that layout. Returns the
// number of elements.
static uint64_t plan_copy(const einsum *self, const uint64_t *strides, layout order,
                          td_copy_plan *out_copy) {
  *out_copy = (td_copy_plan){0};
  uint64_t count = 1;
  for (size_t i = TD_COUNT_OF(order.roles); i-- > 0;) {
    const td_labels *labels = &self->by_role[order.roles[i]];
    for (size_t j = labels->count; j-- > 0;) {
      td_label label = labels->items[j];
      td_copy_add_dense_axis(out_copy, (uint64_t)self->equation.lengths[label], strides[label]);
    }
    count *= self->counts[order.roles[i]];
  }
  return count;
}

// Multiplies `count` pairs of matrices, each of which follows the last in memory.
static td_code multiply(const einsum *self, td_product product, uint64_t count) {
  td_products products = {.first = product,
                          .c_step = product.rows * product.columns * self->item_size};
  products.first.dtype = self->dtype;
  products.first.c_stride = product.columns;
  td_grid_init(&products.batch);
  td_grid_extend(&products.batch,
                 (td_grid_axis){count,
                                {product.rows * product.depth * self->item_size,
                                 product.depth * product.columns * self->item_size}});
  return td_products_compute(self->context, &products);
}

// Replaces `rows` rows of `length` elements with their sums: their product with a column of ones.
static td_code sum_rows(const einsum *self, uint64_t rows, uint64_t length, const char **data) {
  char *ones = td_kernel_scratch(self->context, length, self->item_size);
  char *sums = ones ? td_kernel_scratch(self->context, rows, self->item_size) : NULL;
  if (!sums) return TD_RESOURCE_EXHAUSTED;
  td_number one;
  td_converter_of(self->dtype)->store_reals(&(double){1}, &one, 1);
  TD_TRY(td_fill(self->context, &one, ones, self->item_size, length));
  td_product product = {.rows = rows,
                        .columns = 1,
                        .depth = length,
                        .a = {*data, length, false},
                        .b = {ones, 1, false},
                        .c = sums};
  *data = sums;
  return multiply(self, product, 1);
}

// Gives an input as a batch of matrices whose two axes have the roles `down` and `across`.
static td_code lay_out(const einsum *self, size_t input, unsigned down, unsigned across,
                       td_matrix *out_matrix) {
  unsigned own = input == 0 ? A : B;
  const uint64_t *strides = self->strides[input];
  td_copy_plan copy;
  td_copy_plan transposed;
  uint64_t count = plan_copy(self, strides, (layout){{BATCH, down, across, own}}, &copy);
  plan_copy(self, strides, (layout){{BATCH, across, down, own}}, &transposed);
  bool is_in_order = td_copy_is_whole(&copy, count);
  bool is_transposed = !is_in_order && td_copy_is_whole(&transposed, count);
  *out_matrix = (td_matrix){td_kernel_input(self->context, input).data,
                            self->counts[is_transposed ? down : across], is_transposed};
  if (!is_in_order && !is_transposed) {
    char *arranged = td_kernel_scratch(self->context, count, self->item_size);
    if (!arranged) return TD_RESOURCE_EXHAUSTED;
    TD_TRY(td_copy_run(self->context, &copy, out_matrix->data, arranged, self->item_size));
    out_matrix->data = arranged;
  }
  uint64_t summed = self->counts[own];
  return summed > 1 ? sum_rows(self, count / summed, summed, &out_matrix->data) : TD_OK;
}

// Copies the product, which has `count` elements, to the output. `copy` leads the other way. An
// output that has a label twice is zero off that diagonal.
static td_code deliver(const einsum *self, const char *product, uint64_t count, td_copy_plan *copy,
                       const td_output *output) {
  if (count < output->count)
    TD_TRY(td_fill(self->context, td_zero_item, output->items, self->item_size, output->count));
  td_copy_reverse(copy);
  return td_copy_run(self->context, copy, product, output->items, self->item_size);
}

static td_code contract(const einsum *self, const td_output *output) {
  td_copy_plan copy;
  uint64_t count = plan_copy(self, self->strides[2], (layout){{BATCH, ROWS, COLUMNS}}, &copy);
  td_product product = {
      .rows = self->counts[ROWS], .columns = self->counts[COLUMNS], .depth = self->counts[DEPTH]};
  TD_TRY(lay_out(self, 0, ROWS, DEPTH, &product.a));
  if (td_kernel_input_count(self->context) == 1)
    return deliver(self, product.a.data, count, &copy, output);
  TD_TRY(lay_out(self, 1, DEPTH, COLUMNS, &product.b));
  bool is_in_order = td_copy_is_whole(&copy, output->count);
  product.c =
      is_in_order ? output->items : td_kernel_scratch(self->context, count, self->item_size);
  if (!product.c) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(multiply(self, product, self->counts[BATCH]));
  return is_in_order ? TD_OK : deliver(self, product.c, count, &copy, output);
}

static td_code compute_einsum(void *kernel, td_kernel_context *context) {
  (void)kernel;
  einsum self = {.context = context, .dtype = td_kernel_output_dtype(context, 0)};
  self.item_size = td_dtype_size(self.dtype);
  const td_equation *equation = &self.equation;
  TD_TRY(td_equation_read(context, &self.equation));
  td_shape shape = {.rank = equation->output.count};
  for (size_t axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = equation->lengths[equation->output.items[axis]];
  td_output output;
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  for (size_t i = 0; i < td_kernel_input_count(context); i++) {
    td_view input = td_kernel_input(context, i);
    if (input.size == 0)
      return td_fill(context, td_zero_item, output.items, self.item_size, output.count);
    find_strides(&equation->inputs[i], input.dims, self.strides[i]);
  }
  find_strides(&equation->output, shape.dims, self.strides[2]);
  sort_labels(&self);
  return contract(&self, &output);
}

const td_builtin td_einsum_ops[] = {
    {"Einsum", "inputs: N * T", "output: T", "equation: string; N: int >= 1; T: type",
     .compute = compute_einsum, .dtypes = TD_NUMBER_DTYPES},
    {0},
};
