// The attributes of a node: TensorFlow's AttrValue, as plain data that a C initialiser can write.
// All their memory belongs to someone else.
#ifndef TENSORD_ATTR_H
#define TENSORD_ATTR_H

#include "tensord/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum td_attr_kind {
  TD_ATTR_NONE, // Only for an empty list, which does not say what it is of.
  TD_ATTR_STRING,
  TD_ATTR_INT,
  TD_ATTR_FLOAT,
  TD_ATTR_BOOL,
  TD_ATTR_TYPE,
  TD_ATTR_SHAPE,
  TD_ATTR_TENSOR,
  TD_ATTR_FUNC,
  TD_ATTR_PLACEHOLDER, // In a function's body: the value of the function's attribute of this name.
} td_attr_kind;

typedef struct td_attr td_attr;

typedef struct td_attrs {
  const td_attr *items;
  size_t count;
} td_attrs;

typedef union td_attr_value {
  td_string string; // Also a placeholder's name, without the $.
  int64_t integer;
  float real;
  bool boolean;
  td_dtype type;
  struct {
    int64_t rank; // -1 if it is unknown; so is a dimension.
    const int64_t *dims;
  } shape;
  struct { // One or the other.
    const td_view *view;
    td_string proto; // A serialized TensorProto.
  } tensor;
  struct {
    const char *name;
    td_attrs attrs;
  } func;
} td_attr_value;

struct td_attr {
  const char *name;
  td_attr_kind kind;
  bool is_list;
  size_t count; // 1, unless it is a list.
  const td_attr_value *values;
};

// Points into `attrs`, or is NULL if there is none of that name. Any thread may call it.
TD_API const td_attr *td_attrs_find(td_attrs attrs, const char *name);

// For initialisers in C. Each literal lasts to the end of its block.
//
//   td_attrs attrs = TD_ATTRS(TD_TYPE_ATTR("T", TD_FLOAT32), TD_LIST_ATTR("strides", TD_ATTR_INT,
//                             {.integer = 1}, {.integer = 2}));
#define TD_ATTRS(...)                                                                              \
  { (const td_attr[]){__VA_ARGS__}, sizeof((const td_attr[]){__VA_ARGS__}) / sizeof(td_attr) }
#define TD_ATTR(name, kind, ...)                                                                   \
  {                                                                                                \
    name, kind, false, 1, &(const td_attr_value) {                                                 \
      __VA_ARGS__                                                                                  \
    }                                                                                              \
  }
#define TD_LIST_ATTR(name, kind, ...)                                                              \
  {                                                                                                \
    name, kind, true, sizeof((const td_attr_value[]){__VA_ARGS__}) / sizeof(td_attr_value),        \
        (const td_attr_value[]) {                                                                  \
      __VA_ARGS__                                                                                  \
    }                                                                                              \
  }
#define TD_INT_ATTR(name, value) TD_ATTR(name, TD_ATTR_INT, .integer = (value))
#define TD_FLOAT_ATTR(name, value) TD_ATTR(name, TD_ATTR_FLOAT, .real = (value))
#define TD_BOOL_ATTR(name, value) TD_ATTR(name, TD_ATTR_BOOL, .boolean = (value))
#define TD_TYPE_ATTR(name, value) TD_ATTR(name, TD_ATTR_TYPE, .type = (value))
#define TD_TENSOR_ATTR(name, pointer) TD_ATTR(name, TD_ATTR_TENSOR, .tensor.view = (pointer))
#define TD_FUNC_ATTR(name, function) TD_ATTR(name, TD_ATTR_FUNC, .func = {function, {0, 0}})
// For a literal. In a td_function_node, "$T" is the placeholder T.
#define TD_STRING_ATTR(name, text)                                                                 \
  TD_ATTR(name, TD_ATTR_STRING, .string = {"" text, sizeof(text) - 1})

#ifdef __cplusplus
}
#endif

#endif
