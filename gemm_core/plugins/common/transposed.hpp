// Transposes a problem by exchanging its operands and strides. No data moves.
#pragma once

#include <array>
#include <utility>

#include "common/problem.hpp"

namespace gemm_core {

inline std::array<Layout*, 7> layouts_of(Problem& problem) {
  return {&problem.a, &problem.b,       &problem.c,      &problem.bias,
          &problem.d, &problem.scale_a, &problem.scale_b};
}

// Returns the problem d.T = b.T @ a.T, which turns a column-major d into a row-major one.
inline Problem transposed(Problem problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  std::swap(problem.scale_a, problem.scale_b);
  for (Layout* layout : layouts_of(problem)) std::swap(layout->row_stride, layout->column_stride);
  return problem;
}

inline Call transposed(Call call) {
  std::swap(call.a, call.b);
  std::swap(call.scale_a, call.scale_b);
  return call;
}

}  // namespace gemm_core
