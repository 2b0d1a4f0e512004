// MatMul, BatchMatMul and BatchMatMulV2.
#include <inttypes.h>

#include "runtime/kernels/math/products.h"
#include "runtime/kernels/support/loops.h"
#include "tensor/view.h"

typedef struct variant {
  const char *transposes[2]; // For each operand, the attribute that says whether to transpose it.
  bool has_batches;
  bool broadcasts;
} variant;

typedef struct operand {
  td_view batch; // The shape without its last two axes.
  int64_t rows, columns;
  td_matrix matrix;
} operand;

static td_code read_operand(td_kernel_context *context, const variant *op, size_t index,
                            operand *out) {
  td_view view = td_kernel_input(context, index);
  if (view.rank < 2 || (view.rank > 2 && !op->has_batches))
    return td_kernel_refuse(context, "input %zu must have rank 2%s, but has shape %s", index,
                            op->has_batches ? " or more" : "", td_view_shape_text(&view).text);
  bool is_transposed = td_kernel_value(context, op->transposes[index]).boolean;
  const int64_t *last = view.dims + view.rank - 2;
  *out = (operand){.batch = {.rank = view.rank - 2, .dims = view.dims},
                   .rows = last[is_transposed],
                   .columns = last[!is_transposed],
                   .matrix = {view.data, (uint64_t)last[1], is_transposed}};
  return TD_OK;
}

static td_code multiply(td_kernel_context *context, const operand *a, const operand *b,
                        const td_shape *batch, void *out) {
  td_products products = {.first = {.dtype = td_kernel_output_dtype(context, 0),
                                    .rows = (uint64_t)a->rows,
                                    .columns = (uint64_t)b->columns,
                                    .depth = (uint64_t)a->columns,
                                    .a = a->matrix,
                                    .b = b->matrix,
                                    .c = out,
                                    .c_stride = (uint64_t)b->columns}};
  td_product *first = &products.first;
  size_t item_size = td_dtype_size(first->dtype);
  uint64_t count = td_dims_count(batch->rank, batch->dims);
  products.c_step = first->rows * first->columns * item_size;
  if (first->depth == 0) {
    memset(out, 0, (size_t)(count * products.c_step));
    return TD_OK;
  }
  if (td_view_count(&b->batch) == 1 && !a->matrix.is_transposed) {
    first->rows *= count; // The products share `b`, so they are one tall product.
    td_grid_init(&products.batch);
  } else {
    const uint64_t sizes[] = {first->rows * first->depth * item_size,
                              first->depth * first->columns * item_size};
    td_grid_init_broadcast(&products.batch, batch, (const td_view[]){a->batch, b->batch}, sizes);
  }
  return td_products_compute(context, &products);
}

static td_code compute_matmul(void *kernel, td_kernel_context *context) {
  operand a;
  operand b;
  TD_TRY(read_operand(context, kernel, 0, &a));
  TD_TRY(read_operand(context, kernel, 1, &b));
  if (a.columns != b.rows)
    return td_kernel_refuse(context,
                            "a matrix of %" PRId64 " by %" PRId64
                            " cannot be multiplied by one of %" PRId64 " by %" PRId64,
                            a.rows, a.columns, b.rows, b.columns);
  if (!((const variant *)kernel)->broadcasts && !td_view_same_shape(&a.batch, &b.batch))
    return td_kernel_refuse(context, "the batch axes must be alike, but are %s and %s",
                            td_view_shape_text(&a.batch).text, td_view_shape_text(&b.batch).text);
  td_shape shape;
  td_code code = td_kernel_broadcast(context, (const td_view[]){a.batch, b.batch}, 2, &shape);
  if (code) return td_wrap(td_kernel_error(context), code, "the batch axes");
  shape.dims[shape.rank] = a.rows;
  shape.dims[shape.rank + 1] = b.columns;
  void *out;
  TD_TRY(td_kernel_allocate_output(context, 0, shape.rank + 2, shape.dims, &out));
  return out ? multiply(context, &a, &b, &shape, out) : TD_OK;
}

#define SIGNED_TYPES TD_FLOAT_NAMES ", " TD_COMPLEX_NAMES ", int32, int64"
#define TYPES SIGNED_TYPES ", uint8, uint16, uint32, uint64"
#define BATCH_ATTRS                                                                                \
  "adj_x: bool = false; adj_y: bool = false; grad_x: bool = false; grad_y: bool = false"

const td_builtin td_matmul_ops[] = {
    {.name = "MatMul",
     .inputs = "a: T; b: T",
     .outputs = "product: T",
     .attrs = "transpose_a: bool = false; transpose_b: bool = false; T: {" TYPES "}; "
              "grad_a: bool = false; grad_b: bool = false",
     .compute = compute_matmul,
     .data = &(const variant){{"transpose_a", "transpose_b"}, false, false},
     .dtypes = TD_NUMBER_DTYPES},
    {.name = "BatchMatMul",
     .inputs = "x: T; y: T",
     .outputs = "output: T",
     .attrs = "T: {" SIGNED_TYPES "}; " BATCH_ATTRS,
     .compute = compute_matmul,
     .data = &(const variant){{"adj_x", "adj_y"}, true, false},
     .dtypes = TD_NUMBER_DTYPES},
    {.name = "BatchMatMulV2",
     .inputs = "x: T; y: T",
     .outputs = "output: T",
     .attrs = "T: {" TYPES ", int16}; " BATCH_ATTRS,
     .compute = compute_matmul,
     .data = &(const variant){{"adj_x", "adj_y"}, true, true},
     .dtypes = TD_NUMBER_DTYPES},
    {0},
};
