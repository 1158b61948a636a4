// Configure check: cuBLASLt compiles and links.
#include <cublasLt.h>

int main() {
  cublasLtMatmulDesc_t matmul;
  return cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F);
}
