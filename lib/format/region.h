// A box inside a tensor, which TensorFlow calls a slice. A sharded variable is saved as several.
#ifndef TD_FORMAT_REGION_H
#define TD_FORMAT_REGION_H

#include "base/arena.h"
#include "base/limits.h"
#include "base/text.h"
#include "tensord/view.h"

// As a length: all of the axis. A checkpoint's keys tell this from the same length in figures.
enum { TD_WHOLE_AXIS = -1 };

typedef struct td_range {
  int64_t start;
  int64_t length;
} td_range;

typedef struct td_region {
  size_t rank;
  const int64_t *dims;    // Of the whole tensor.
  const td_range *ranges; // One for each axis, or NULL for the whole tensor.
} td_region;

static inline td_region td_region_whole(const td_view *view) {
  return (td_region){view->rank, view->dims, NULL};
}

// Its length is in figures.
static inline td_range td_region_range(const td_region *region, size_t axis) {
  bool is_whole = !region->ranges || region->ranges[axis].length == TD_WHOLE_AXIS;
  return is_whole ? (td_range){0, region->dims[axis]} : region->ranges[axis];
}

// Parses the whole tensor's shape and then the ranges, as SaveV2 and RestoreV2 take them:
// "10 4 0,5:-" is the first five of ten rows. This and the next fail with TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_region_parse(td_span text, td_arena *arena, td_region *out_region,
                                    td_error *error);

// Checks that the shape is one that a tensor can have, and that the ranges lie in it. The rest of
// these functions count on that.
TD_MUST_USE td_code td_region_check(const td_region *region, td_error *error);

// "[0:5,0:4] of [10,4]"
td_phrase td_region_text(const td_region *region);

// Describes a tensor that holds just the region. `dims` must outlive the result, whose size is the
// least possible for strings.
td_view td_region_layout(const td_region *region, td_dtype dtype, int64_t dims[TD_MAX_RANK]);

uint64_t td_region_count(const td_region *region);
bool td_region_is_whole(const td_region *region);

// Whether the whole tensors have the same shape.
bool td_regions_are_akin(const td_region *a, const td_region *b);

// How many elements two such regions share.
uint64_t td_regions_overlap(const td_region *a, const td_region *b);

// Elements that follow one another both in the data of one region and in that of another.
typedef struct td_stretch {
  uint64_t from;
  uint64_t to;
  uint64_t count;
} td_stretch;

// Walks what two regions share, in order.
typedef struct td_stretches {
  td_stretch next;
  bool is_done;
  size_t rank;
  struct td_stretch_axis {
    uint64_t place;
    uint64_t length;
    uint64_t from_stride;
    uint64_t to_stride;
  } axes[TD_MAX_RANK]; // The fastest first.
} td_stretches;

void td_stretches_init(td_stretches *stretches, const td_region *from, const td_region *to);
bool td_stretches_next(td_stretches *stretches, td_stretch *out_stretch);

#endif
