// The part of TensorFlow's C kernel ABI that tensord offers to plug-ins, with TensorFlow's names
// and meanings. A plug-in that is built with this header, or with TensorFlow's, loads in both.
//
// A function that takes a TF_Status sets it, to TF_OK too. Whoever is given a TF_Tensor deletes it.
#ifndef TENSORD_TF_ABI_H
#define TENSORD_TF_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// A plug-in may define this, to register its ops and kernels.
void TF_InitKernel(void);

typedef unsigned char TF_Bool;

typedef struct TF_StringView {
  const char *data;
  size_t len;
} TF_StringView;

// Statuses

typedef enum TF_Code {
  TF_OK,
  TF_CANCELLED,
  TF_UNKNOWN,
  TF_INVALID_ARGUMENT,
  TF_DEADLINE_EXCEEDED,
  TF_NOT_FOUND,
  TF_ALREADY_EXISTS,
  TF_PERMISSION_DENIED,
  TF_RESOURCE_EXHAUSTED,
  TF_FAILED_PRECONDITION,
  TF_ABORTED,
  TF_OUT_OF_RANGE,
  TF_UNIMPLEMENTED,
  TF_INTERNAL,
  TF_UNAVAILABLE,
  TF_DATA_LOSS,
  TF_UNAUTHENTICATED
} TF_Code;

typedef struct TF_Status TF_Status;

TF_Status *TF_NewStatus(void);
void TF_DeleteStatus(TF_Status *status);
void TF_SetStatus(TF_Status *status, TF_Code code, const char *message);
TF_Code TF_GetCode(const TF_Status *status);
const char *TF_Message(const TF_Status *status);

// Tensors. Here a plug-in can neither take nor give strings.

typedef enum TF_DataType {
  TF_FLOAT = 1,
  TF_DOUBLE,
  TF_INT32,
  TF_UINT8,
  TF_INT16,
  TF_INT8,
  TF_STRING,
  TF_COMPLEX64,
  TF_INT64,
  TF_BOOL,
  TF_QINT8,
  TF_QUINT8,
  TF_QINT32,
  TF_BFLOAT16,
  TF_QINT16,
  TF_QUINT16,
  TF_UINT16,
  TF_COMPLEX128,
  TF_HALF,
  TF_RESOURCE,
  TF_VARIANT,
  TF_UINT32,
  TF_UINT64
} TF_DataType;

typedef struct TF_Tensor TF_Tensor;

size_t TF_DataTypeSize(TF_DataType dtype);

// These return NULL on failure. Here the first copies the data, and frees it at once.
TF_Tensor *TF_NewTensor(TF_DataType dtype, const int64_t *dims, int rank, void *data, size_t size,
                        void (*deallocate)(void *data, size_t size, void *argument),
                        void *argument);
TF_Tensor *TF_AllocateTensor(TF_DataType dtype, const int64_t *dims, int rank, size_t size);

void TF_DeleteTensor(TF_Tensor *tensor);
TF_DataType TF_TensorType(const TF_Tensor *tensor);
int TF_NumDims(const TF_Tensor *tensor);
int64_t TF_Dim(const TF_Tensor *tensor, int index);
int64_t TF_TensorElementCount(const TF_Tensor *tensor);
size_t TF_TensorByteSize(const TF_Tensor *tensor);
void *TF_TensorData(const TF_Tensor *tensor); // An input's is not to be written.
bool TF_TensorIsAligned(const TF_Tensor *tensor);

// Defining an op. To register a builder deletes it.

typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;

TF_OpDefinitionBuilder *TF_NewOpDefinitionBuilder(const char *op);
void TF_DeleteOpDefinitionBuilder(TF_OpDefinitionBuilder *builder);
void TF_RegisterOpDefinition(TF_OpDefinitionBuilder *builder, TF_Status *status);
void TF_OpDefinitionBuilderAddInput(TF_OpDefinitionBuilder *builder, const char *spec);
void TF_OpDefinitionBuilderAddOutput(TF_OpDefinitionBuilder *builder, const char *spec);
void TF_OpDefinitionBuilderAddAttr(TF_OpDefinitionBuilder *builder, const char *spec);
void TF_OpDefinitionBuilderSetIsStateful(TF_OpDefinitionBuilder *builder, bool is_stateful);

// These are for TensorFlow's graph tools, and have no effect here. A shape function is never
// called, so it may use all of TF_ShapeInferenceContext, of which this header declares one call.
void TF_OpDefinitionBuilderSetIsCommutative(TF_OpDefinitionBuilder *builder, bool is_commutative);
void TF_OpDefinitionBuilderSetIsAggregate(TF_OpDefinitionBuilder *builder, bool is_aggregate);
void TF_OpDefinitionBuilderSetAllowsUninitializedInput(TF_OpDefinitionBuilder *builder,
                                                       bool allows);
void TF_OpDefinitionBuilderDeprecated(TF_OpDefinitionBuilder *builder, int version,
                                      const char *why);
void TF_OpDefinitionBuilderSetShapeInferenceFunction(
    TF_OpDefinitionBuilder *builder,
    void (*infer)(TF_ShapeInferenceContext *context, TF_Status *status));
void TF_ShapeInferenceContextSetUnknownShape(TF_ShapeInferenceContext *context, TF_Status *status);

// Defining a kernel. `create` and `destroy` may be NULL, and `compute` may run on several threads.

typedef struct TF_KernelBuilder TF_KernelBuilder;
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
typedef struct TF_OpKernelContext TF_OpKernelContext;

TF_KernelBuilder *TF_NewKernelBuilder(const char *op, const char *device,
                                      void *(*create)(TF_OpKernelConstruction *construction),
                                      void (*compute)(void *kernel, TF_OpKernelContext *context),
                                      void (*destroy)(void *kernel));
void TF_DeleteKernelBuilder(TF_KernelBuilder *builder);
void TF_RegisterKernelBuilder(const char *name, TF_KernelBuilder *builder, TF_Status *status);
void TF_KernelBuilder_TypeConstraint(TF_KernelBuilder *builder, const char *attr, TF_DataType dtype,
                                     TF_Status *status);
void TF_KernelBuilder_HostMemory(TF_KernelBuilder *builder, const char *arg); // Here all is.

// Making one node's kernel

void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction *construction, TF_Status *status);
TF_StringView TF_OpKernelConstruction_GetName(TF_OpKernelConstruction *construction);
bool TF_OpKernelConstruction_HasAttr(TF_OpKernelConstruction *construction, const char *name,
                                     TF_Status *status);

// Gives a list's length, and the bytes of strings or the dimensions of shapes; -1 for what it
// lacks.
void TF_OpKernelConstruction_GetAttrSize(TF_OpKernelConstruction *construction, const char *name,
                                         int32_t *length, int32_t *total_size, TF_Status *status);

void TF_OpKernelConstruction_GetAttrType(TF_OpKernelConstruction *construction, const char *name,
                                         TF_DataType *value, TF_Status *status);
void TF_OpKernelConstruction_GetAttrInt32(TF_OpKernelConstruction *construction, const char *name,
                                          int32_t *value, TF_Status *status);
void TF_OpKernelConstruction_GetAttrInt64(TF_OpKernelConstruction *construction, const char *name,
                                          int64_t *value, TF_Status *status);
void TF_OpKernelConstruction_GetAttrFloat(TF_OpKernelConstruction *construction, const char *name,
                                          float *value, TF_Status *status);
void TF_OpKernelConstruction_GetAttrBool(TF_OpKernelConstruction *construction, const char *name,
                                         TF_Bool *value, TF_Status *status);
void TF_OpKernelConstruction_GetAttrTensor(TF_OpKernelConstruction *construction, const char *name,
                                           TF_Tensor **value, TF_Status *status);
void TF_OpKernelConstruction_GetAttrTensorShape(TF_OpKernelConstruction *construction,
                                                const char *name, int64_t *dims, size_t rank,
                                                TF_Status *status);
// It writes no terminator.
void TF_OpKernelConstruction_GetAttrString(TF_OpKernelConstruction *construction, const char *name,
                                           char *text, size_t capacity, TF_Status *status);

// These give the first `capacity` values.
void TF_OpKernelConstruction_GetAttrTypeList(TF_OpKernelConstruction *construction,
                                             const char *name, TF_DataType *values, int capacity,
                                             TF_Status *status);
void TF_OpKernelConstruction_GetAttrInt32List(TF_OpKernelConstruction *construction,
                                              const char *name, int32_t *values, int capacity,
                                              TF_Status *status);
void TF_OpKernelConstruction_GetAttrInt64List(TF_OpKernelConstruction *construction,
                                              const char *name, int64_t *values, int capacity,
                                              TF_Status *status);
void TF_OpKernelConstruction_GetAttrFloatList(TF_OpKernelConstruction *construction,
                                              const char *name, float *values, int capacity,
                                              TF_Status *status);
void TF_OpKernelConstruction_GetAttrBoolList(TF_OpKernelConstruction *construction,
                                             const char *name, TF_Bool *values, int capacity,
                                             TF_Status *status);
void TF_OpKernelConstruction_GetAttrTensorList(TF_OpKernelConstruction *construction,
                                               const char *name, TF_Tensor **values, int capacity,
                                               TF_Status *status);
void TF_OpKernelConstruction_GetAttrStringList(TF_OpKernelConstruction *construction,
                                               const char *name, char **values, size_t *sizes,
                                               int capacity, void *storage, size_t storage_size,
                                               TF_Status *status);

// Computing

typedef struct TF_AllocatorAttributes {
  size_t struct_size;
  TF_Bool on_host;
} TF_AllocatorAttributes;

#define TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE                                                        \
  (offsetof(TF_AllocatorAttributes, on_host) + sizeof(TF_Bool))

void TF_OpKernelContext_Failure(TF_OpKernelContext *context, TF_Status *status);
int TF_NumInputs(TF_OpKernelContext *context);
int TF_NumOutputs(TF_OpKernelContext *context);
TF_DataType TF_InputDatatype(TF_OpKernelContext *context, int index);
TF_DataType TF_ExpectedOutputDataType(TF_OpKernelContext *context, int index);
void TF_GetInput(TF_OpKernelContext *context, int index, TF_Tensor **tensor, TF_Status *status);
void TF_SetOutput(TF_OpKernelContext *context, int index, const TF_Tensor *tensor,
                  TF_Status *status);
TF_Tensor *TF_AllocateOutput(TF_OpKernelContext *context, int index, TF_DataType dtype,
                             const int64_t *dims, int rank, size_t size, TF_Status *status);
// Sets `forwarded`, unless it is NULL, to the input whose memory was taken, or to -1.
TF_Tensor *TF_ForwardInputOrAllocateOutput(TF_OpKernelContext *context, const int *candidates,
                                           int candidate_count, int index, const int64_t *dims,
                                           int rank, int *forwarded, TF_Status *status);
TF_Tensor *TF_AllocateTemp(TF_OpKernelContext *context, TF_DataType dtype, const int64_t *dims,
                           int rank, TF_AllocatorAttributes *attributes, TF_Status *status);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
