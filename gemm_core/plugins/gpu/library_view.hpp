// A problem in the column-major terms of the vendor libraries. A row-major matrix is the
// column-major storage of its transpose, so they compute d' = b' @ a': their A is our b.
#pragma once

#include "common/blas_view.hpp"

namespace gemm_core {

struct LibraryMatrix {
  gemm_core_dtype dtype;
  bool transposed;
  int leading;
  int64_t batch_stride;

  template <typename Type>
  Type pick(Type float32, Type float16, Type bfloat16) const {
    return dtype == GEMM_CORE_FLOAT32 ? float32 : dtype == GEMM_CORE_FLOAT16 ? float16 : bfloat16;
  }
};

struct LibraryGemm {
  int m, n, k, batch_count;
  LibraryMatrix a, b, d;
};

inline std::optional<LibraryMatrix> library_matrix(const Layout& layout, int64_t rows,
                                                   int64_t columns) {
  const auto view = blas_view(layout, rows, columns);
  if (!view || layout.batch_strides[0] < 0) return std::nullopt;
  return LibraryMatrix{layout.dtype, view->transposed, view->leading, layout.batch_strides[0]};
}

// c or d, which the libraries take only untransposed, and as float32 or in the inputs' type.
inline std::optional<LibraryMatrix> library_output(const Problem& problem, const Layout& layout) {
  const auto matrix = library_matrix(layout, problem.m, problem.n);
  const bool type_fits = layout.dtype == problem.a.dtype || layout.dtype == GEMM_CORE_FLOAT32;
  return matrix && !matrix->transposed && type_fits ? matrix : std::nullopt;
}

// Refuses inputs that the libraries cannot read. The caller fills in d.
inline LibraryGemm library_inputs(const Problem& problem) {
  if (is_empty(problem) || problem.k == 0) refuse("a dimension is 0");
  require_32_bit_sizes(problem);
  if (problem.batch_rank > 1) refuse("the batch needs more than one stride");
  if (problem.batch_count > INT_MAX) refuse("the batch count is above 2^31 - 1");
  const auto a = library_matrix(problem.a, problem.m, problem.k);
  const auto b = library_matrix(problem.b, problem.k, problem.n);
  if (!a || !b) refuse(std::string(a ? "b" : "a") + " is neither row-major nor column-major");
  LibraryGemm gemm{};
  gemm.m = problem.n;
  gemm.n = problem.m;
  gemm.k = problem.k;
  gemm.batch_count = problem.batch_count;
  gemm.a = *b;
  gemm.b = *a;
  return gemm;
}

}  // namespace gemm_core
