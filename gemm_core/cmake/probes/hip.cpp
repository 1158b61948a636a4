// Configure check: the HIP runtime compiles and links.
#include <hip/hip_runtime_api.h>

int main() {
  int count;
  return hipGetDeviceCount(&count);
}
