// Configure check: the CUDA runtime compiles and links.
#include <cuda_runtime_api.h>

int main() {
  int count;
  return cudaGetDeviceCount(&count);
}
