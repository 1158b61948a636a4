// The CPU's epilogue: the same result as finish() in elements.hpp, computed a row at a time.
#pragma once

#include <algorithm>

#include "common/blas_view.hpp"
#include "common/elements.hpp"
#include "cpu/vectorized.hpp"

namespace gemm_core::cpu {

// The position of consecutive elements of one row of the result.
struct Span {
  const BatchOffsets& batch;
  int64_t row, column, count;
};

constexpr int64_t kMaxSpan = 1024;  // so that the buffers stay in the L1 cache

// Applies the epilogue to a span of sums, stores it in d, and returns the bits of its amax. It
// overwrites `values`, which may lie in d.
template <typename Real>
uint32_t finish_span(const Problem& problem, const Call& call, const Span& span, Real* values) {
  const int64_t count = span.count;
  const auto slice_of = [&](const Layout& layout, int64_t batch_offset) {
    return Slice{layout.dtype, batch_offset + offset_of(layout, span.row, span.column),
                 layout.column_stride, count};
  };
  const auto add = [&](const void* data, const Slice& slice, Real factor) {
    Real terms[kMaxSpan];
    read_slice(data, slice, terms);
    for (int64_t i = 0; i < count; ++i) values[i] += factor * terms[i];
  };
  const auto scale = [&](Real factor) {
    if (factor == 1) return;
    for (int64_t i = 0; i < count; ++i) values[i] *= factor;
  };

  if (problem.scale_b.column_stride == 0) {
    scale(product_factor<Real>(problem, call, span.batch, span.row, span.column));
  } else {
    Call without_scale_b = call;
    without_scale_b.scale_b = nullptr;
    const Real factor = product_factor<Real>(problem, without_scale_b, span.batch, span.row, 0);
    const Slice slice = slice_of(problem.scale_b, span.batch.scale_b);
    const float* scales = call.scale_b + slice.first;
    for (int64_t i = 0; i < count; ++i) values[i] *= factor * scales[i * slice.stride];
  }
  if (present(problem.c)) add(call.c, slice_of(problem.c, span.batch.c), call.beta);
  if (present(problem.bias)) add(call.bias, slice_of(problem.bias, span.batch.bias), 1);
  activate_slice(problem.activation, values, count);

  uint32_t amax = 0;
  if (call.amax) {
    for (int64_t i = 0; i < count; ++i) amax = std::max(amax, magnitude_bits(values[i]));
  }
  if (call.scale_out) scale(*call.scale_out);
  const Slice d = slice_of(problem.d, span.batch.d);
  const void* target = static_cast<char*>(call.d) + d.first * element_size(d.dtype);
  if (target != values) write_slice(call.d, d, values);
  return amax;
}

inline uint32_t finish_span(const Problem& problem, const Call& call, const Span& span,
                            int32_t* sums) {
  if (problem.d.dtype != GEMM_CORE_INT32) {
    float values[kMaxSpan];
    read_slice(sums, {GEMM_CORE_INT32, 0, 1, span.count}, values);
    return finish_span(problem, call, span, values);
  }
  const bool plain = call.alpha == 1 && !present(problem.c) && !needs_epilogue(problem);
  if (plain && problem.d.column_stride == 1) {
    const int64_t first = span.batch.d + offset_of(problem.d, span.row, span.column);
    std::copy_n(sums, span.count, static_cast<int32_t*>(call.d) + first);
  } else {
    for (int64_t i = 0; i < span.count; ++i) {
      finish(problem, call, span.batch, span.row, span.column + i, sums[i]);
    }
  }
  return 0;
}

inline uint32_t finish_span(const Problem& problem, const Call& call, const Span& span,
                            int64_t* sums) {
  float values[kMaxSpan];
  std::copy_n(sums, span.count, values);
  return finish_span(problem, call, span, values);
}

}  // namespace gemm_core::cpu
