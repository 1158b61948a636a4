// Configure check: cuBLAS compiles and links.
#include <cublas_v2.h>

int main() { return cublasGetStatusString(CUBLAS_STATUS_SUCCESS) == nullptr; }
