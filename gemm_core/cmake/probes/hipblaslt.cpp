// Configure check: hipBLASLt compiles and links.
#include <chrono>  // must precede the headers of HIP 6.4

#include <hipblaslt/hipblaslt.h>

// These types came with ROCm 6.0; earlier releases have another interface.
int main() {
  hipblasLtMatmulDesc_t matmul;
  return hipblasLtMatmulDescCreate(&matmul, HIPBLAS_COMPUTE_32F, HIP_R_32F);
}
