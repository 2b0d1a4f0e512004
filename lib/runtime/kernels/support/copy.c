// Two of the axes span a plane, which is cut into blocks that fit in the cache. The blocks of all
// the planes are numbered, and shared out among the threads.
#include "runtime/kernels/support/copy.h"

#include "base/numbers.h"

enum {
  LONGEST_ITEM = 256,     // Runs of up to this many bytes are moved as single items.
  TILE_SIDE = 32,         // The side of a block that is transposed, in items.
  SHORT_ROW = 8,          // Fewer items than this are not worth an inner loop.
  LONG_REPEAT = 64,       // This many copies of one item are quicker to make by doubling.
  BLOCK_SIZE = 32 << 10,  // The size of a block that is not transposed, in bytes.
  RANGE_SIZE = 256 << 10, // The bytes that a thread takes at a time.
};

void td_copy_add_axis(td_copy_plan *copy, uint64_t length, uint64_t from_stride,
                      uint64_t to_stride) {
  copy->is_empty |= length == 0;
  if (length <= 1 || copy->rank == TD_MAX_COPY_RANK) return;
  td_copy_axis *last = copy->rank ? &copy->axes[copy->rank - 1] : NULL;
  if (last && last->from * last->length == from_stride && last->to * last->length == to_stride)
    last->length *= length;
  else
    copy->axes[copy->rank++] = (td_copy_axis){length, from_stride, to_stride};
}

void td_copy_add_dense_axis(td_copy_plan *copy, uint64_t length, uint64_t from_stride) {
  const td_copy_axis *last = copy->rank ? &copy->axes[copy->rank - 1] : NULL;
  td_copy_add_axis(copy, length, from_stride, last ? last->to * last->length : 1);
}

void td_copy_init_broadcast(td_copy_plan *copy, const td_view *view, const td_shape *shape) {
  *copy = (td_copy_plan){0};
  uint64_t stride = 1;
  for (size_t back = 1; back <= shape->rank; back++) {
    uint64_t own = back <= view->rank ? (uint64_t)view->dims[view->rank - back] : 1;
    td_copy_add_dense_axis(copy, (uint64_t)shape->dims[shape->rank - back], own == 1 ? 0 : stride);
    stride *= own;
  }
}

void td_copy_reverse(td_copy_plan *copy) {
  uint64_t from = copy->from;
  copy->from = copy->to;
  copy->to = from;
  for (td_copy_axis *axis = copy->axes; axis < copy->axes + copy->rank; axis++)
    *axis = (td_copy_axis){axis->length, axis->to, axis->from};
}

bool td_copy_is_whole(const td_copy_plan *copy, uint64_t count) {
  if (copy->is_empty) return count == 0;
  if (copy->rank == 0) return count == 1;
  return copy->rank == 1 && copy->axes[0].from == 1 && copy->axes[0].length == count;
}

void td_dims_strides(size_t rank, const int64_t *dims, uint64_t *out_strides) {
  uint64_t stride = 1;
  for (size_t i = rank; i-- > 0; stride *= (uint64_t)dims[i])
    out_strides[i] = stride;
}

// From here on, strides count bytes.
struct block {
  const uint8_t *from;
  uint8_t *to;
  td_copy_axis row;
  td_copy_axis column;
};

// Inlined so that a constant size turns memcpy into a load and a store.
__attribute__((always_inline)) static inline void move_items(struct block block, size_t size) {
  for (uint64_t y = 0; y < block.column.length; y++) {
    const uint8_t *from = block.from + (ptrdiff_t)(y * block.column.from);
    uint8_t *to = block.to + (ptrdiff_t)(y * block.column.to);
    for (uint64_t x = 0; x < block.row.length; x++)
      memcpy(to + (ptrdiff_t)(x * block.row.to), from + (ptrdiff_t)(x * block.row.from), size);
  }
}

static void move_by_items(struct block block, size_t size) {
  if (block.row.length < SHORT_ROW && block.column.length > block.row.length)
    block = (struct block){block.from, block.to, block.column, block.row};
  switch (size) {
  case 1:
    move_items(block, 1);
    break;
  case 2:
    move_items(block, 2);
    break;
  case 3: // Sizes 3 and 12 are RGB pixels.
    move_items(block, 3);
    break;
  case 4:
    move_items(block, 4);
    break;
  case 8:
    move_items(block, 8);
    break;
  case 12:
    move_items(block, 12);
    break;
  case 16:
    move_items(block, 16);
    break;
  default:
    move_items(block, size);
  }
}

// Each row is either a contiguous run of the source, or one item repeated.
static void move_by_rows(struct block block, size_t size) {
  size_t row_size = block.row.length * size;
  size_t first_size = block.row.from ? row_size : size;
  for (uint64_t y = 0; y < block.column.length; y++) {
    uint8_t *to = block.to + (ptrdiff_t)(y * block.column.to);
    memcpy(to, block.from + (ptrdiff_t)(y * block.column.from), first_size);
    for (size_t done = first_size; done < row_size; done *= 2)
      memcpy(to + done, to, td_min(done, row_size - done));
  }
}

struct plan {
  const uint8_t *from;
  uint8_t *to;
  size_t item_size;
  bool has_rows;
  size_t rank;
  td_copy_axis axes[TD_MAX_COPY_RANK]; // The first two axes span the plane.
  uint64_t sides[2];                   // The sides of a block.
  uint64_t blocks[2];                  // The number of blocks along each of those axes.
};

static struct block find_block(const struct plan *plan, uint64_t number) {
  td_copy_axis edges[] = {plan->axes[0], plan->axes[1]};
  uint64_t from = 0;
  uint64_t to = 0;
  for (size_t i = 0; i < plan->rank; i++) {
    uint64_t places = i < 2 ? plan->blocks[i] : plan->axes[i].length;
    uint64_t start = number % places;
    number /= places;
    if (i < 2) {
      start *= plan->sides[i];
      edges[i].length = td_min(plan->sides[i], edges[i].length - start);
    }
    from += start * plan->axes[i].from;
    to += start * plan->axes[i].to;
  }
  return (struct block){plan->from + (ptrdiff_t)from, plan->to + (ptrdiff_t)to, edges[0], edges[1]};
}

static void move_blocks(void *argument, uint64_t begin, uint64_t end) {
  const struct plan *plan = argument;
  for (uint64_t number = begin; number < end; number++)
    (plan->has_rows ? move_by_rows : move_by_items)(find_block(plan, number), plan->item_size);
}

static void take_axes(struct plan *plan, const td_copy_plan *copy, size_t size) {
  const td_copy_axis *axis = copy->axes;
  plan->item_size = size;
  if (copy->rank && axis->from == 1 && axis->to == 1 && axis->length * size <= LONGEST_ITEM)
    plan->item_size *= axis++->length;
  for (plan->rank = 0; axis < copy->axes + copy->rank; axis++)
    plan->axes[plan->rank++] = (td_copy_axis){axis->length, axis->from * size, axis->to * size};
  while (plan->rank < 2)
    plan->axes[plan->rank++] = (td_copy_axis){.length = 1};
}

// If the source is contiguous along some later axis, makes that axis the second, and returns true.
static bool find_transposition(struct plan *plan) {
  for (size_t i = 1; i < plan->rank; i++) {
    td_copy_axis axis = plan->axes[i];
    if (axis.from != plan->item_size) continue;
    plan->axes[i] = plan->axes[1];
    plan->axes[1] = axis;
    return true;
  }
  return false;
}

static void cut_plane(struct plan *plan) {
  td_copy_axis row = plan->axes[0];
  size_t size = plan->item_size;
  uint64_t area = BLOCK_SIZE / size;
  bool repeats = row.from == 0 && row.length >= LONG_REPEAT;
  plan->has_rows = row.to == size && (row.from == size || repeats);
  uint64_t width = area;
  if (!plan->has_rows && find_transposition(plan)) {
    area = (uint64_t)TILE_SIDE * TILE_SIDE;
    width = area / td_min(plan->axes[1].length, TILE_SIDE);
  }
  for (size_t i = 0; i < 2; i++) {
    uint64_t side = td_max(td_min(plan->axes[i].length, i == 0 ? width : area), 1);
    plan->sides[i] = side;
    plan->blocks[i] = (plan->axes[i].length - 1) / side + 1;
    area /= side;
  }
}

// Returns the number of blocks.
static uint64_t make_plan(struct plan *plan, const td_copy_plan *copy, const void *from, void *to,
                          size_t item_size) {
  plan->from = (const uint8_t *)from + copy->from * item_size;
  plan->to = (uint8_t *)to + copy->to * item_size;
  take_axes(plan, copy, item_size);
  cut_plane(plan);
  uint64_t count = plan->blocks[0] * plan->blocks[1];
  for (size_t i = 2; i < plan->rank; i++)
    count *= plan->axes[i].length;
  return count;
}

static uint64_t grain_of(const struct plan *plan) {
  return td_max(RANGE_SIZE / (plan->sides[0] * plan->sides[1] * plan->item_size), 1);
}

td_code td_copy_run(td_kernel_context *context, const td_copy_plan *copy, const void *from,
                    void *to, size_t item_size) {
  if (copy->is_empty) return TD_OK;
  struct plan plan;
  uint64_t count = make_plan(&plan, copy, from, to, item_size);
  return td_kernel_parallel_for(context, count, grain_of(&plan), move_blocks, &plan);
}

void td_copy_run_all(td_kernel_context *context, const td_copy_plan *copy, const void *from,
                     void *to, size_t item_size) {
  if (copy->is_empty) return;
  struct plan plan;
  uint64_t count = make_plan(&plan, copy, from, to, item_size);
  td_kernel_parallel_for_all(context, count, grain_of(&plan), move_blocks, &plan);
}

td_code td_fill(td_kernel_context *context, const void *item, void *to, size_t item_size,
                uint64_t count) {
  td_copy_plan copy = {0};
  td_copy_add_dense_axis(&copy, count, 0);
  return td_copy_run(context, &copy, item, to, item_size);
}
