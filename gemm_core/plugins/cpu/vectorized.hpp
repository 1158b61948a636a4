// Vectorized loops that convert, activate and add up a row or column of elements.
#pragma once

#include "common/problem.hpp"

namespace gemm_core::cpu {

// `count` elements of an operand, `stride` apart, starting at element `first`.
struct Slice {
  gemm_core_dtype dtype;
  int64_t first, stride, count;
};

// Convert a slice from or to its own type. The float overloads take float32, float16, bfloat16 and
// FP8, and also read int8 and int32.
void read_slice(const void* data, const Slice& slice, float* values);
void read_slice(const void* data, const Slice& slice, double* values);
void write_slice(void* data, const Slice& slice, const float* values);
void write_slice(void* data, const Slice& slice, const double* values);

void activate_slice(gemm_core_activation activation, float* values, int64_t count);
void activate_slice(gemm_core_activation activation, double* values, int64_t count);

// Adds floats that hold integers to `sums`. The int32 sums wrap.
void add_slice(const float* values, int64_t count, int32_t* sums);
void add_slice(const float* values, int64_t count, int64_t* sums);

}  // namespace gemm_core::cpu
