#include <cublas_v2.h>

int main() { return cublasGetStatusString(CUBLAS_STATUS_SUCCESS) == nullptr; }
