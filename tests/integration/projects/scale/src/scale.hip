#include <hip/hip_runtime.h>

#ifdef __HIP_DEVICE_COMPILE__
#include "factor.hpp"
#else
constexpr float kFactor = 0;
#endif

__global__ void scale(float* values) { values[threadIdx.x] *= kFactor; }

extern "C" void scale_launch(float* values, int count) { scale<<<1, count>>>(values); }

#ifdef SCALE_BANNER
extern "C" const char* scale_banner() { return "scale"; }
#endif
