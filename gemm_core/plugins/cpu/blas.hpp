// The CBLAS calls of the CPU back end. cmake/Blas.cmake chooses the library.
#pragma once

#include <cblas.h>

// SciPy's build of OpenBLAS prefixes its symbols, to coexist with any other BLAS in the process.
#ifdef GEMM_CORE_SCIPY_OPENBLAS
#define cblas_sgemm scipy_cblas_sgemm
#endif

namespace gemm_core::blas {

// c = alpha * a @ b + beta * c, all row-major.
inline void sgemm(bool transpose_a, bool transpose_b, int m, int n, int k, float alpha,
                  const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc) {
  cblas_sgemm(CblasRowMajor, transpose_a ? CblasTrans : CblasNoTrans,
              transpose_b ? CblasTrans : CblasNoTrans, m, n, k, alpha, a, lda, b, ldb, beta, c,
              ldc);
}

}  // namespace gemm_core::blas
