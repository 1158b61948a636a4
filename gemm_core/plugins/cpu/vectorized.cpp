// The loops of vectorized.hpp, which use AVX2 if the processor has it.
#include "cpu/vectorized.hpp"

#include <immintrin.h>

#include "common/elements.hpp"

#define GEMM_CORE_AVX2 __attribute__((target("avx2,f16c,fma")))

namespace gemm_core::cpu {
namespace {

// Returns whether the processor has AVX2 and FMA. Every such processor also has F16C.
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

template <typename Body>
GEMM_CORE_AVX2 __attribute__((flatten)) void avx2_loop(int64_t count, Body body) {
  for (int64_t i = 0; i < count; ++i) body(i);
}

// Compiles the loop for AVX2 and for any x86-64, and runs the better one.
template <typename Body>
void vector_loop(int64_t count, Body body) {
  if (has_avx2()) return avx2_loop(count, body);
  for (int64_t i = 0; i < count; ++i) body(i);
}

template <typename Element, typename Real, typename Convert>
void read_as(const void* data, const Slice& slice, Real* values, Convert convert) {
  const Element* source = static_cast<const Element*>(data) + slice.first;
  if (slice.stride == 1)
    return vector_loop(slice.count, [=](int64_t i) { values[i] = convert(source[i]); });
  for (int64_t i = 0; i < slice.count; ++i) values[i] = convert(source[i * slice.stride]);
}

template <typename Element, typename Real, typename Convert>
void write_as(void* data, const Slice& slice, const Real* values, Convert convert) {
  Element* target = static_cast<Element*>(data) + slice.first;
  if (slice.stride == 1)
    return vector_loop(slice.count, [=](int64_t i) { target[i] = convert(values[i]); });
  for (int64_t i = 0; i < slice.count; ++i) target[i * slice.stride] = convert(values[i]);
}

constexpr auto kUnchanged = [](auto value) { return value; };

// Convert float16 in groups of eight, and return the number of elements converted.
GEMM_CORE_AVX2 int64_t read_halves(const uint16_t* source, int64_t count, float* values) {
  for (int64_t i = 0; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i));
    _mm256_storeu_ps(values + i, _mm256_cvtph_ps(halves));
  }
  return count / 8 * 8;
}

GEMM_CORE_AVX2 int64_t write_halves(uint16_t* target, int64_t count, const float* values) {
  for (int64_t i = 0; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + i), halves);
  }
  return count / 8 * 8;
}

struct Float8Tables {
  Float8Tables() {
    for (int type = 0; type < 4; ++type) {
      for (int byte = 0; byte < 256; ++byte) {
        values[type][byte] = from_float8(GEMM_CORE_FLOAT8_E4M3FN + type, byte);
      }
    }
  }
  float values[4][256];
};
const Float8Tables kFloat8Tables;

// Computes GELU like activate(), with an exponential that vectorizes: 2^t = 2^round(t) * 2^rest.
float gelu(float x) {
  constexpr float kFactor = -2 * 0.7978845608f * 1.4426950409f;  // -2 sqrt(2 / pi) / ln 2
  constexpr float kLimit = 120, kFloor = -40;  // within these no step is subnormal, and so slow
  constexpr float kRounder = 0x1.8p23f;
  const float exact = kFactor * (x + 0.044715f * x * x * x);
  const float low = exact < kLimit ? exact : kLimit, t = low > kFloor ? low : kFloor;
  const float shifted = t + kRounder;  // its lowest bits hold round(t)
  const float y = (t - (shifted - kRounder)) * 0.6931471806f;
  const float series =
      1 +
      y * (1 + y * (1.f / 2 + y * (1.f / 6 + y * (1.f / 24 + y * (1.f / 120 + y * (1.f / 720))))));
  const float power = series * bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23);
  return (exact < kLimit ? x : x * 0) / (1 + power);
}

}  // namespace

void read_slice(const void* data, const Slice& slice, float* values) {
  switch (slice.dtype) {
    case GEMM_CORE_FLOAT32:
      return read_as<float>(data, slice, values, kUnchanged);
    case GEMM_CORE_INT8:
      return read_as<int8_t>(data, slice, values, kUnchanged);
    case GEMM_CORE_INT32:
      return read_as<int32_t>(data, slice, values, kUnchanged);
    case GEMM_CORE_BFLOAT16:
      return read_as<uint16_t>(data, slice, values,
                               [](uint16_t bits) { return from_bfloat16(bits); });
    case GEMM_CORE_FLOAT16: {
      const uint16_t* source = static_cast<const uint16_t*>(data) + slice.first;
      int64_t i = slice.stride == 1 && has_avx2() ? read_halves(source, slice.count, values) : 0;
      for (; i < slice.count; ++i) values[i] = from_float16(source[i * slice.stride]);
      return;
    }
    default: {
      const uint8_t* source = static_cast<const uint8_t*>(data) + slice.first;
      const float* table = kFloat8Tables.values[slice.dtype - GEMM_CORE_FLOAT8_E4M3FN];
      for (int64_t i = 0; i < slice.count; ++i) values[i] = table[source[i * slice.stride]];
    }
  }
}

void write_slice(void* data, const Slice& slice, const float* values) {
  switch (slice.dtype) {
    case GEMM_CORE_FLOAT32:
      return write_as<float>(data, slice, values, kUnchanged);
    case GEMM_CORE_BFLOAT16:
      return write_as<uint16_t>(data, slice, values,
                                [](float value) { return to_bfloat16(value); });
    case GEMM_CORE_FLOAT16: {
      uint16_t* target = static_cast<uint16_t*>(data) + slice.first;
      int64_t i = slice.stride == 1 && has_avx2() ? write_halves(target, slice.count, values) : 0;
      for (; i < slice.count; ++i) target[i * slice.stride] = to_float16(values[i]);
      return;
    }
    default: {
      uint8_t* target = static_cast<uint8_t*>(data) + slice.first;
      for (int64_t i = 0; i < slice.count; ++i)
        target[i * slice.stride] = to_float8(slice.dtype, values[i]);
    }
  }
}

void read_slice(const void* data, const Slice& slice, double* values) {
  read_as<double>(data, slice, values, kUnchanged);
}

void write_slice(void* data, const Slice& slice, const double* values) {
  write_as<double>(data, slice, values, kUnchanged);
}

void activate_slice(gemm_core_activation activation, float* values, int64_t count) {
  if (activation == GEMM_CORE_RELU) {
    vector_loop(count, [=](int64_t i) { values[i] = activate(GEMM_CORE_RELU, values[i]); });
  } else if (activation == GEMM_CORE_GELU) {
    vector_loop(count, [=](int64_t i) { values[i] = gelu(values[i]); });
  }
}

void activate_slice(gemm_core_activation activation, double* values, int64_t count) {
  if (activation == GEMM_CORE_ACTIVATION_NONE) return;
  for (int64_t i = 0; i < count; ++i) values[i] = activate(activation, values[i]);
}

void add_slice(const float* values, int64_t count, int32_t* sums) {
  vector_loop(count, [=](int64_t i) {
    sums[i] =
        static_cast<uint32_t>(sums[i]) + static_cast<uint32_t>(static_cast<int32_t>(values[i]));
  });
}

void add_slice(const float* values, int64_t count, int64_t* sums) {
  vector_loop(count, [=](int64_t i) { sums[i] += static_cast<int32_t>(values[i]); });
}

}  // namespace gemm_core::cpu
