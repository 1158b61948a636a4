// The one description of a GEMM that every back end receives. Device code includes this file.
#pragma once

#include <gemm_core/types.h>

namespace gemm_core {

constexpr int kMaxBatchRank = 8;
constexpr int kMaxAlignment = 256;

// Strides count elements. They are 0 along broadcast axes and axes of length 1.
struct Layout {
  gemm_core_dtype dtype;  // GEMM_CORE_DTYPE_NONE for an absent operand
  int32_t alignment;      // of the first element in bytes, at most kMaxAlignment
  int64_t row_stride;
  int64_t column_stride;
  int64_t batch_strides[kMaxBatchRank];
};

// d[m, n] = activation(alpha * a[m, k] @ b[k, n] + beta * c[m, n] + bias[m, n]), once per batch.
// It holds all that a plan may depend on, and its bytes are the key of the plan cache.
struct Problem {
  size_t struct_size;
  gemm_core_memory memory;
  int32_t device;
  int64_t m, n, k;
  int64_t batch_count;
  int64_t batch_rank;  // after merging the axes that every operand crosses with one stride
  int64_t batch_shape[kMaxBatchRank];
  Layout a, b, c, bias, d;
  gemm_core_activation activation;
  int32_t c_is_d;
};

// What may differ between two runs of one plan.
struct Call {
  size_t struct_size;
  const void *a, *b, *c, *bias;
  void* d;
  double alpha, beta;
  void* stream;
};

constexpr int64_t element_size(gemm_core_dtype dtype) { return dtype == GEMM_CORE_FLOAT32 ? 4 : 2; }

}  // namespace gemm_core
