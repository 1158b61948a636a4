// The CBLAS calls of the CPU back end. cmake/Blas.cmake chooses the library.
#pragma once

#include <cblas.h>

#include <algorithm>
#include <type_traits>

#include "common/blas_view.hpp"

// SciPy's build of OpenBLAS prefixes its symbols, to coexist with any other BLAS in the process.
#ifdef GEMM_CORE_SCIPY_OPENBLAS
#define GEMM_CORE_CBLAS(name) scipy_cblas_##name
#else
#define GEMM_CORE_CBLAS(name) cblas_##name
#endif

namespace gemm_core::blas {

template <typename Real>
struct Matrix {
  const Real* data;
  BlasView view;

  int step_along_row() const { return view.transposed ? view.leading : 1; }
  int step_along_column() const { return view.transposed ? 1 : view.leading; }
};

template <typename Real, typename Single, typename Double>
constexpr auto pick(Single* single, Double* twice) {
  if constexpr (std::is_same_v<Real, float>) {
    return single;
  } else {
    return twice;
  }
}

#define GEMM_CORE_BLAS_CALL(name) pick<Real>(GEMM_CORE_CBLAS(s##name), GEMM_CORE_CBLAS(d##name))

inline auto operation(bool transposed) { return transposed ? CblasTrans : CblasNoTrans; }

// Copies the upper triangle of c to the lower. It works in strips of columns, to use each cache
// line fully.
template <typename Real>
void mirror_upper_triangle(Real* c, int64_t size, int64_t leading) {
  constexpr int64_t kStrip = 16;
  for (int64_t left = 0; left < size; left += kStrip) {
    for (int64_t row = left + 1; row < size; ++row) {
      for (int64_t column = left; column < std::min(row, left + kStrip); ++column) {
        c[row * leading + column] = c[column * leading + row];
      }
    }
  }
}

// Computes c = alpha * a @ b + beta * c for a row-major c, with the fastest BLAS routine for the
// shape. No size may be 0.
template <typename Real>
void multiply(int m, int n, int k, Real alpha, Matrix<Real> a, Matrix<Real> b, Real beta, Real* c,
              int ldc) {
  constexpr int kSmallestSymmetric = 128;
  const bool b_is_a_transposed = m == n && a.data == b.data && a.view.leading == b.view.leading &&
                                 a.view.transposed != b.view.transposed;
  if (m == 1 && n == 1) {
    const Real sum =
        GEMM_CORE_BLAS_CALL(dot)(k, a.data, a.step_along_row(), b.data, b.step_along_column());
    *c = beta == 0 ? alpha * sum : alpha * sum + beta * *c;
  } else if (m == 1) {
    if (beta == 0) std::fill_n(c, n, 0);  // some gemv routines multiply a NaN there by the 0
    const bool flipped = b.view.transposed;
    GEMM_CORE_BLAS_CALL(gemv)(CblasRowMajor, operation(!flipped), flipped ? n : k, flipped ? k : n,
                              alpha, b.data, b.view.leading, a.data, a.step_along_row(),
                              beta == 0 ? 1 : beta, c, 1);
  } else if (b_is_a_transposed && beta == 0 && m >= kSmallestSymmetric) {
    GEMM_CORE_BLAS_CALL(syrk)(CblasRowMajor, CblasUpper, operation(a.view.transposed), m, k, alpha,
                              a.data, a.view.leading, 0, c, ldc);
    mirror_upper_triangle(c, m, ldc);
  } else {
    GEMM_CORE_BLAS_CALL(gemm)(CblasRowMajor, operation(a.view.transposed),
                              operation(b.view.transposed), m, n, k, alpha, a.data, a.view.leading,
                              b.data, b.view.leading, beta, c, ldc);
  }
}

}  // namespace gemm_core::blas
