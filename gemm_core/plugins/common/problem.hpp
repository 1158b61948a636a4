// The description of a GEMM that every back end receives. Device code includes this file.
#pragma once

#include <gemm_core/types.h>

#if defined(__HIP__) || defined(__CUDACC__)
#define GEMM_CORE_INLINE __host__ __device__ inline
#else
#define GEMM_CORE_INLINE inline
#endif

namespace gemm_core {

constexpr int kMaxBatchRank = 8;
constexpr int kMaxAlignment = 256;

// The type and strides of one operand. Strides count elements, and are 0 along broadcast axes and
// axes of length 1.
struct Layout {
  gemm_core_dtype dtype;  // GEMM_CORE_DTYPE_NONE for an absent operand
  int32_t alignment;      // of the first element in bytes, at most kMaxAlignment
  int64_t row_stride;
  int64_t column_stride;
  int64_t batch_strides[kMaxBatchRank];
};

// A batched GEMM. For each batch, with a[m, k], b[k, n] and every other operand read as [m, n]:
//
//   value = activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)
//   d = scale_out * value, rounded once
//
// The core allows only these types. "Narrow" is float32, float16, bfloat16 or FP8.
//
//   a and b                           sum      c, bias, d   epilogue
//   float64                           float64  float64      float64
//   one narrow type, or two FP8       float32  any narrow   float32
//     types, both OCP or both FNUZ
//   int8                              int32    any narrow   float32
//   int8                              int32    int32        int32
//
// An int32 epilogue wraps modulo 2^32, has integer alpha and beta, and no scale, amax or GELU.
// A float32 epilogue gets the exact sum of int8 products, even if that needs more than int32.
//
// A Problem holds all that a plan may depend on, and its bytes are the key of the plan cache.
struct Problem {
  size_t struct_size;
  gemm_core_memory memory;
  int32_t device;
  int64_t m, n, k;
  int64_t batch_count;
  int64_t batch_rank;  // after merging the axes that every operand crosses with one stride
  int64_t batch_shape[kMaxBatchRank];
  Layout a, b, c, bias, d;
  Layout scale_a;  // float32; its column stride is 0, and all strides are 0 for one per tensor
  Layout scale_b;  // likewise, with a row stride of 0
  gemm_core_activation activation;
  int32_t c_is_d;
  int32_t has_scale_out;
  int32_t has_amax;
  int32_t allow_tf32;  // only for float32 inputs; a back end may still use full precision
  int32_t unused;      // keeps the struct free of padding
};

// The addresses, factors and stream of one run of a plan. The pointer of an absent operand is null,
// and beta is 0 exactly when c is absent.
struct Call {
  size_t struct_size;
  const void *a, *b, *c, *bias;
  void* d;
  double alpha, beta;
  void* stream;
  const float *scale_a, *scale_b, *scale_out;  // in the problem's memory, as amax is
  // Each run overwrites it with the largest |value| of all batches: NaN if any value is NaN, and 0
  // if d is empty.
  float* amax;
};

GEMM_CORE_INLINE constexpr bool present(const Layout& layout) {
  return layout.dtype != GEMM_CORE_DTYPE_NONE;
}

GEMM_CORE_INLINE constexpr bool is_float8(gemm_core_dtype dtype) {
  return dtype >= GEMM_CORE_FLOAT8_E4M3FN && dtype <= GEMM_CORE_FLOAT8_E5M2FNUZ;
}

GEMM_CORE_INLINE constexpr bool is_fnuz(gemm_core_dtype dtype) {
  return dtype == GEMM_CORE_FLOAT8_E4M3FNUZ || dtype == GEMM_CORE_FLOAT8_E5M2FNUZ;
}

GEMM_CORE_INLINE constexpr int64_t element_size(gemm_core_dtype dtype) {
  if (dtype == GEMM_CORE_FLOAT64) return 8;
  if (dtype == GEMM_CORE_FLOAT32 || dtype == GEMM_CORE_INT32) return 4;
  return dtype == GEMM_CORE_FLOAT16 || dtype == GEMM_CORE_BFLOAT16 ? 2 : 1;
}

// Returns the type in which inputs of this type are summed.
GEMM_CORE_INLINE constexpr gemm_core_dtype sum_type(gemm_core_dtype input) {
  if (input == GEMM_CORE_FLOAT64) return GEMM_CORE_FLOAT64;
  return input == GEMM_CORE_INT8 ? GEMM_CORE_INT32 : GEMM_CORE_FLOAT32;
}

// The smallest k at which an int32 sum of int8 products can overflow: 2^17 * -128 * -128 = 2^31.
constexpr int64_t kInt32OverflowDepth = 1 << 17;

GEMM_CORE_INLINE constexpr bool sum_may_overflow(const Problem& problem) {
  return problem.a.dtype == GEMM_CORE_INT8 && problem.k >= kInt32OverflowDepth;
}

GEMM_CORE_INLINE constexpr bool needs_int64_sum(const Problem& problem) {
  return sum_may_overflow(problem) && problem.d.dtype != GEMM_CORE_INT32;
}

}  // namespace gemm_core
