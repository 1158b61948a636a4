// Reading, writing and finishing single elements, alike on the host and on every GPU. The 16-bit
// conversions are our own, so no vendor's types are needed. Device code includes this file.
#pragma once

#include <math.h>

#include "common/problem.hpp"

#if defined(__HIP__) || defined(__CUDACC__)
#define GEMM_CORE_INLINE __host__ __device__ inline
#else
#define GEMM_CORE_INLINE inline
#endif

namespace gemm_core {

template <typename To, typename From>
GEMM_CORE_INLINE To bit_cast(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfRebias = (127 - 15) << 23;

// Drops the lowest `count` bits, rounding to nearest and ties to even.
GEMM_CORE_INLINE uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

GEMM_CORE_INLINE float from_float16(uint32_t half) {
  const uint32_t magnitude = half & 0x7fff;
  uint32_t bits = (magnitude << 13) + kHalfRebias;
  if (magnitude >= kHalfInfinity) bits |= kFloatInfinity;
  if (magnitude < 0x400) bits = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return bit_cast<float>(bits | (half & 0x8000) << 16);
}

GEMM_CORE_INLINE uint16_t to_float16(float value) {
  const uint32_t sign = (bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = fabsf(value);
  if (magnitude != magnitude) return kHalfInfinity | 0x200;
  if (magnitude >= 65520.0f) return sign | kHalfInfinity;
  if (magnitude < 0x1p-14f) return sign | static_cast<uint32_t>(rintf(magnitude * 0x1p24f));
  return sign | round_off(bit_cast<uint32_t>(magnitude) - kHalfRebias, 13);
}

GEMM_CORE_INLINE float from_bfloat16(uint32_t bits) { return bit_cast<float>(bits << 16); }

GEMM_CORE_INLINE uint16_t to_bfloat16(float value) {
  return value != value ? 0x7fc0 : round_off(bit_cast<uint32_t>(value), 16);
}

GEMM_CORE_INLINE float load(const void* data, gemm_core_dtype dtype, int64_t index) {
  if (dtype == GEMM_CORE_FLOAT32) return static_cast<const float*>(data)[index];
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == GEMM_CORE_FLOAT16 ? from_float16(bits) : from_bfloat16(bits);
}

GEMM_CORE_INLINE void store(void* data, gemm_core_dtype dtype, int64_t index, float value) {
  if (dtype == GEMM_CORE_FLOAT32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] =
        dtype == GEMM_CORE_FLOAT16 ? to_float16(value) : to_bfloat16(value);
  }
}

GEMM_CORE_INLINE float activate(gemm_core_activation activation, float x) {
  if (activation == GEMM_CORE_RELU) return x < 0.0f ? 0.0f : x;
  if (activation == GEMM_CORE_GELU) {
    constexpr float kSqrtTwoOverPi = 0.7978845608f;
    return 0.5f * x * (1.0f + tanhf(kSqrtTwoOverPi * (x + 0.044715f * x * x * x)));
  }
  return x;
}

// Where one batch begins in each operand, in elements.
struct BatchOffsets {
  int64_t a, b, c, bias, d;
};

GEMM_CORE_INLINE BatchOffsets batch_offsets(const Problem& problem, int64_t batch) {
  BatchOffsets offsets{};
  for (int64_t axis = problem.batch_rank - 1; axis >= 0; --axis) {
    const int64_t index = batch % problem.batch_shape[axis];
    batch /= problem.batch_shape[axis];
    offsets.a += index * problem.a.batch_strides[axis];
    offsets.b += index * problem.b.batch_strides[axis];
    offsets.c += index * problem.c.batch_strides[axis];
    offsets.bias += index * problem.bias.batch_strides[axis];
    offsets.d += index * problem.d.batch_strides[axis];
  }
  return offsets;
}

GEMM_CORE_INLINE int64_t offset_of(const Layout& layout, int64_t row, int64_t column) {
  return row * layout.row_stride + column * layout.column_stride;
}

// Turns one element of a @ b into the element of d.
GEMM_CORE_INLINE void finish(const Problem& problem, const Call& call, const BatchOffsets& batch,
                             int64_t row, int64_t column, float product) {
  float value = static_cast<float>(call.alpha) * product;
  if (problem.c.dtype != GEMM_CORE_DTYPE_NONE) {
    value += static_cast<float>(call.beta) *
             load(call.c, problem.c.dtype, batch.c + offset_of(problem.c, row, column));
  }
  if (problem.bias.dtype != GEMM_CORE_DTYPE_NONE) {
    value += load(call.bias, problem.bias.dtype, batch.bias + offset_of(problem.bias, row, column));
  }
  store(call.d, problem.d.dtype, batch.d + offset_of(problem.d, row, column),
        activate(problem.activation, value));
}

}  // namespace gemm_core
