// Translates a problem to the column-major terms of the vendor libraries. A row-major matrix is the
// column-major storage of its transpose, so they compute d.T = b.T @ a.T: their A is gemm-core's b.
#pragma once

#include <algorithm>

#include "common/blas_view.hpp"

namespace gemm_core {

struct LibraryMatrix {
  gemm_core_dtype dtype;
  bool transposed;
  int leading;
  int64_t batch_stride;
  int alignment;

  bool lines_are_aligned(int bytes) const {
    return alignment >= bytes && (leading | batch_stride) * element_size(dtype) % bytes == 0;
  }
};

inline std::optional<LibraryMatrix> library_matrix(const Layout& layout, int64_t rows,
                                                   int64_t columns) {
  const auto view = blas_view(layout, rows, columns);
  if (!view || layout.batch_strides[0] < 0) return std::nullopt;
  return LibraryMatrix{layout.dtype, view->transposed, view->leading, layout.batch_strides[0],
                       layout.alignment};
}

// Throws unless a vendor library can read a and b in place and sum their products.
inline void require_library_inputs(const Problem& problem) {
  if (is_empty(problem) || problem.k == 0) throw_unsupported("a dimension is 0");
  require_32_bit_sizes(problem);
  // This holds even for an int32 result: no library says whether it wraps or saturates.
  if (sum_may_overflow(problem))
    throw_unsupported("the library's int32 sum can overflow from k = 131072");
  const bool a = blas_view(problem.a, problem.m, problem.k).has_value();
  const bool b = blas_view(problem.b, problem.k, problem.n).has_value();
  if (!a || !b)
    throw_unsupported(std::string(a ? "b" : "a") + " is neither row-major nor column-major");
}

// The sizes and matrices of one library call. The problem must have at most one batch axis.
struct LibraryGemm {
  explicit LibraryGemm(const Problem& problem)
      : m(problem.n), n(problem.m), k(problem.k), batch_count(problem.batch_count) {
    if (problem.batch_count > INT_MAX) throw_unsupported("the batch count is above 2^31 - 1");
    const auto left = library_matrix(problem.b, problem.k, problem.n);
    const auto right = library_matrix(problem.a, problem.m, problem.k);
    if (!left || !right) throw_unsupported("a batch stride is negative");
    const auto out = library_matrix(problem.d, problem.m, problem.n);
    if (!out || out->transposed) throw_unsupported("out is neither row-major nor column-major");
    const auto added = present(problem.c) ? library_matrix(problem.c, problem.m, problem.n) : out;
    if (!added || added->transposed || added->dtype != out->dtype) {
      throw_unsupported("c and out differ in type or order");
    }
    a = *left, b = *right, c = *added, d = *out;
  }

  int m, n, k, batch_count;
  LibraryMatrix a, b, c, d;
};

// Throws unless the libraries can write the type of d, with a single rounding.
inline void require_library_output(const Problem& problem) {
  const gemm_core_dtype in = problem.a.dtype, out = problem.d.dtype;
  if (out != sum_type(in) && out != in && !is_float8(in)) {
    throw_unsupported("the library cannot convert to out's type");
  }
}

// Throws for the sizes at which hipBLASLt has been reported to return wrong results with no error.
inline void check_hipblaslt_size_limits(const LibraryGemm& gemm) {
  const int64_t span =
      (gemm.batch_count - 1) * gemm.d.batch_stride + int64_t{gemm.n - 1} * gemm.d.leading + gemm.m;
  if (span * element_size(gemm.d.dtype) > int64_t{1} << 31) {
    throw_unsupported("hipBLASLt is unreliable for outputs above 2 GiB");
  }
  if (gemm.a.dtype == GEMM_CORE_FLOAT32 && std::max({gemm.m, gemm.n, gemm.k}) > 1 << 19) {
    throw_unsupported("hipBLASLt is unreliable for float32 dimensions above 2^19");
  }
}

// Holds alpha or beta in the type that the libraries expect for a type of sum.
union LibraryScalar {
  LibraryScalar(double value, gemm_core_dtype sum) {
    if (sum == GEMM_CORE_FLOAT64) {
      float64 = value;
    } else if (sum == GEMM_CORE_INT32) {
      int32 = static_cast<int32_t>(value);
    } else {
      float32 = static_cast<float>(value);
    }
  }

  double float64;
  float float32;
  int32_t int32;
};

}  // namespace gemm_core
