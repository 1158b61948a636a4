// Type conversions and the epilogue for single elements, shared by host and device code. The
// storage types and conversions are defined here, so that no vendor header is needed.
#pragma once

#include <math.h>

#include "common/problem.hpp"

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

// Drops the lowest `count` bits, rounding to nearest with ties to even.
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

// Describes one FP8 encoding. FNUZ has no infinity and no negative zero: 0x80 is its only NaN.
struct Float8Format {
  int mantissa_bits, bias;
  uint32_t largest;  // the byte of the largest finite value
  bool fnuz;
};

GEMM_CORE_INLINE constexpr Float8Format float8_format(gemm_core_dtype dtype) {
  if (dtype == GEMM_CORE_FLOAT8_E4M3FN) return {3, 7, 0x7e, false};
  if (dtype == GEMM_CORE_FLOAT8_E5M2) return {2, 15, 0x7b, false};
  if (dtype == GEMM_CORE_FLOAT8_E4M3FNUZ) return {3, 8, 0x7f, true};
  return {2, 16, 0x7f, true};
}

GEMM_CORE_INLINE float power_of_two(int exponent) {
  return bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

// Decodes an FP8 byte. Every FP8 value is also exact in float16 and in bfloat16.
GEMM_CORE_INLINE float from_float8(gemm_core_dtype dtype, uint32_t byte) {
  const Float8Format format = float8_format(dtype);
  const uint32_t magnitude = byte & 0x7f;
  uint32_t bits = (magnitude << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
  if (magnitude >> format.mantissa_bits == 0) {
    const float step = power_of_two(1 - format.bias - format.mantissa_bits);
    bits = bit_cast<uint32_t>(static_cast<float>(magnitude) * step);
  }
  if (format.fnuz ? byte == 0x80 : magnitude > format.largest) {
    bits = magnitude == 0x7c ? kFloatInfinity : kFloatInfinity | 0x400000;
  }
  return bit_cast<float>(bits | (byte & 0x80) << 24);
}

// Encodes a value as FP8. Values that are too large, including infinities, saturate to the largest
// finite value.
GEMM_CORE_INLINE uint8_t to_float8(gemm_core_dtype dtype, float value) {
  const Float8Format format = float8_format(dtype);
  const float magnitude = fabsf(value);
  if (magnitude != magnitude) return format.fnuz ? 0x80 : 0x7f;
  uint32_t byte;
  if (magnitude < power_of_two(1 - format.bias)) {
    const float steps = magnitude * power_of_two(format.bias - 1 + format.mantissa_bits);
    byte = static_cast<uint32_t>(rintf(steps));
  } else {
    byte = round_off(bit_cast<uint32_t>(magnitude) - ((127 - format.bias) << 23),
                     23 - format.mantissa_bits);
  }
  if (byte > format.largest) byte = format.largest;
  return format.fnuz && byte == 0 ? 0 : byte | ((bit_cast<uint32_t>(value) >> 24) & 0x80);
}

// Storage types, for code that knows the element type at compile time.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
template <gemm_core_dtype kDtype>
struct Float8 {
  uint8_t bits;
};

// Converts an element to the type in which it is summed.
GEMM_CORE_INLINE double widen(double value) { return value; }
GEMM_CORE_INLINE float widen(float value) { return value; }
GEMM_CORE_INLINE int32_t widen(int8_t value) { return value; }
GEMM_CORE_INLINE float widen(Float16 value) { return from_float16(value.bits); }
GEMM_CORE_INLINE float widen(BFloat16 value) { return from_bfloat16(value.bits); }
template <gemm_core_dtype kDtype>
GEMM_CORE_INLINE float widen(Float8<kDtype> value) {
  return from_float8(kDtype, value.bits);
}

// Read and write one element of a narrow type: float32, float16, bfloat16 or FP8.
GEMM_CORE_INLINE float load(const void* data, gemm_core_dtype dtype, int64_t index) {
  if (dtype == GEMM_CORE_FLOAT32) return static_cast<const float*>(data)[index];
  if (is_float8(dtype)) return from_float8(dtype, static_cast<const uint8_t*>(data)[index]);
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == GEMM_CORE_FLOAT16 ? from_float16(bits) : from_bfloat16(bits);
}

GEMM_CORE_INLINE void store(void* data, gemm_core_dtype dtype, int64_t index, float value) {
  if (dtype == GEMM_CORE_FLOAT32) {
    static_cast<float*>(data)[index] = value;
  } else if (is_float8(dtype)) {
    static_cast<uint8_t*>(data)[index] = to_float8(dtype, value);
  } else {
    static_cast<uint16_t*>(data)[index] =
        dtype == GEMM_CORE_FLOAT16 ? to_float16(value) : to_bfloat16(value);
  }
}

GEMM_CORE_INLINE float exponential(float x) { return expf(x); }
GEMM_CORE_INLINE double exponential(double x) { return exp(x); }

// Applies ReLU or GELU; both keep a NaN. GELU's (1 + tanh(y)) / 2 is computed as 1 / (1 +
// exp(-2y)), which avoids cancellation.
template <typename Real>
GEMM_CORE_INLINE Real activate(gemm_core_activation activation, Real x) {
  if (activation == GEMM_CORE_RELU) return x < 0 ? 0 : x;
  if (activation == GEMM_CORE_GELU) {
    constexpr Real kSqrtTwoOverPi = 0.7978845608028654, kCubic = 0.044715;
    return x / (1 + exponential(-2 * kSqrtTwoOverPi * (x + kCubic * x * x * x)));
  }
  return x;
}

// Returns the bits of |value|. As unsigned integers they sort like the magnitudes, with NaN
// highest, so amax is their maximum.
GEMM_CORE_INLINE uint32_t magnitude_bits(float value) {
  return bit_cast<uint32_t>(value) & 0x7fffffff;
}

// The offset of one batch in each operand, in elements.
struct BatchOffsets {
  int64_t a, b, c, bias, d, scale_a, scale_b;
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
    offsets.scale_a += index * problem.scale_a.batch_strides[axis];
    offsets.scale_b += index * problem.scale_b.batch_strides[axis];
  }
  return offsets;
}

GEMM_CORE_INLINE int64_t offset_of(const Layout& layout, int64_t row, int64_t column) {
  return row * layout.row_stride + column * layout.column_stride;
}

// Returns alpha * scale_a * scale_b for one element.
template <typename Real>
GEMM_CORE_INLINE Real product_factor(const Problem& problem, const Call& call,
                                     const BatchOffsets& batch, int64_t row, int64_t column) {
  Real factor = static_cast<Real>(call.alpha);
  if (call.scale_a) factor *= call.scale_a[batch.scale_a + row * problem.scale_a.row_stride];
  if (call.scale_b) factor *= call.scale_b[batch.scale_b + column * problem.scale_b.column_stride];
  return factor;
}

// Applies the epilogue to one element of a @ b, stores it in d, and returns its magnitude_bits for
// amax. The three overloads, one for each type of sum, are the definition of the epilogue.
GEMM_CORE_INLINE uint32_t finish(const Problem& problem, const Call& call,
                                 const BatchOffsets& batch, int64_t row, int64_t column,
                                 float sum) {
  float value = product_factor<float>(problem, call, batch, row, column) * sum;
  if (present(problem.c)) {
    value += static_cast<float>(call.beta) *
             load(call.c, problem.c.dtype, batch.c + offset_of(problem.c, row, column));
  }
  if (present(problem.bias)) {
    value += load(call.bias, problem.bias.dtype, batch.bias + offset_of(problem.bias, row, column));
  }
  value = activate(problem.activation, value);
  store(call.d, problem.d.dtype, batch.d + offset_of(problem.d, row, column),
        call.scale_out ? *call.scale_out * value : value);
  return magnitude_bits(value);
}

template <typename Element>
GEMM_CORE_INLINE Element element_or_zero(const void* data, const Layout& layout, int64_t batch,
                                         int64_t row, int64_t column) {
  if (!present(layout)) return 0;
  return static_cast<const Element*>(data)[batch + offset_of(layout, row, column)];
}

GEMM_CORE_INLINE uint32_t finish(const Problem& problem, const Call& call,
                                 const BatchOffsets& batch, int64_t row, int64_t column,
                                 double sum) {
  double value = product_factor<double>(problem, call, batch, row, column) * sum;
  value += call.beta * element_or_zero<double>(call.c, problem.c, batch.c, row, column);
  value += element_or_zero<double>(call.bias, problem.bias, batch.bias, row, column);
  value = activate(problem.activation, value);
  static_cast<double*>(call.d)[batch.d + offset_of(problem.d, row, column)] =
      call.scale_out ? *call.scale_out * value : value;
  return magnitude_bits(static_cast<float>(value));
}

GEMM_CORE_INLINE uint32_t finish(const Problem& problem, const Call& call,
                                 const BatchOffsets& batch, int64_t row, int64_t column,
                                 int32_t sum) {
  if (problem.d.dtype != GEMM_CORE_INT32) {
    return finish(problem, call, batch, row, column, static_cast<float>(sum));
  }
  const uint32_t alpha = static_cast<int32_t>(call.alpha), beta = static_cast<int32_t>(call.beta);
  const int32_t value = alpha * static_cast<uint32_t>(sum) +
                        beta * element_or_zero<uint32_t>(call.c, problem.c, batch.c, row, column) +
                        element_or_zero<uint32_t>(call.bias, problem.bias, batch.bias, row, column);
  static_cast<int32_t*>(call.d)[batch.d + offset_of(problem.d, row, column)] =
      problem.activation == GEMM_CORE_RELU && value < 0 ? 0 : value;
  return 0;
}

}  // namespace gemm_core
