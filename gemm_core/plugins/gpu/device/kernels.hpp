// What host code may ask of the device code. Launches go to the current device, take a non-empty
// problem, and return the runtime's error code.
#pragma once

#include "common/problem.hpp"

namespace gemm_core::kernels {

int load_on_current_device();
int launch_gemm(const Problem& problem, const Call& call);
int launch_epilogue(const Problem& problem, const Call& call, const float* product);

}  // namespace gemm_core::kernels
