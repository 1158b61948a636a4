// Loops over a line of elements, which use the processor's vector units where it has them.
#pragma once

#include "common/problem.hpp"

namespace gemm_core::cpu {

// `count` elements of an operand, from element `first` on.
struct Line {
  gemm_core_dtype dtype;
  int64_t first, stride, count;
};

// The float forms take the narrow types, and read int8 and int32 too.
void read_line(const void* data, const Line& line, float* values);
void read_line(const void* data, const Line& line, double* values);
void write_line(void* data, const Line& line, const float* values);
void write_line(void* data, const Line& line, const double* values);

void activate_line(gemm_core_activation activation, float* values, int64_t count);
void activate_line(gemm_core_activation activation, double* values, int64_t count);

// Adds floats that hold whole numbers. The int32 sums wrap.
void add_line(const float* values, int64_t count, int32_t* sums);
void add_line(const float* values, int64_t count, int64_t* sums);

}  // namespace gemm_core::cpu
