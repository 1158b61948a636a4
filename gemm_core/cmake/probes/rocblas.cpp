// Configure check: rocBLAS compiles and links.
#include <chrono>  // must precede the headers of HIP 6.4

#include <rocblas/rocblas.h>

int main() {
  auto* volatile gemm = &rocblas_gemm_strided_batched_ex;
  return gemm == nullptr;
}
