// Checks whether a BLAS can use a problem's operands in place, and whether it can do the whole
// problem.
#pragma once

#include <climits>
#include <optional>

#include "common/error.hpp"

namespace gemm_core {

// A matrix in BLAS terms: row-major or the transpose of row-major, with a leading dimension.
struct BlasView {
  bool transposed;
  int leading;
};

// Returns the BLAS view of a matrix, or nothing if its strides fit neither order.
inline std::optional<BlasView> blas_view(const Layout& layout, int64_t rows, int64_t columns) {
  const auto leading = [](int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
    const int64_t distance = lines == 1 ? length : line_stride;
    const bool fits = (length == 1 || stride == 1) && distance >= length && distance <= INT_MAX;
    return fits ? static_cast<int>(distance) : 0;
  };
  if (const int ld = leading(rows, layout.row_stride, columns, layout.column_stride)) {
    return BlasView{false, ld};
  }
  if (const int ld = leading(columns, layout.column_stride, rows, layout.row_stride)) {
    return BlasView{true, ld};
  }
  return std::nullopt;
}

inline bool is_empty(const Problem& problem) {
  return problem.m == 0 || problem.n == 0 || problem.batch_count == 0;
}

// Returns whether the problem needs more than a BLAS computes: d = alpha * a @ b + beta * d.
inline bool needs_epilogue(const Problem& problem) {
  return present(problem.bias) || problem.activation != GEMM_CORE_ACTIVATION_NONE ||
         (present(problem.c) && !problem.c_is_d) || present(problem.scale_a) ||
         present(problem.scale_b) || problem.has_scale_out || problem.has_amax;
}

// Returns whether a BLAS might lose a NaN in this call. It need not read a and b if alpha is 0, nor
// c if beta is 0.
inline bool blas_would_skip_a_term(const Problem& problem, const Call& call) {
  const auto is_zero = [&](double factor) {
    return problem.a.dtype == GEMM_CORE_FLOAT64 ? factor == 0 : static_cast<float>(factor) == 0;
  };
  return is_zero(call.alpha) || (present(problem.c) && is_zero(call.beta));
}

inline void require_32_bit_sizes(const Problem& problem) {
  if (problem.m > INT_MAX || problem.n > INT_MAX || problem.k > INT_MAX) {
    throw_unsupported("a dimension is above 2^31 - 1");
  }
}

}  // namespace gemm_core
