// The host's interface to the built-in kernels. Every function acts on the current device, needs a
// problem whose d is not empty, and returns the runtime's error code.
#pragma once

#include "common/problem.hpp"

namespace gemm_core::kernels {

GEMM_CORE_INLINE constexpr int64_t divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

enum class TileKind { kLarge, kThin };

// One GEMM kernel, ready to be launched.
struct Kernel {
  const void* function;
  int rows, columns, depth;  // a block computes rows x columns of d, stepping through k by depth
  int threads, shared_bytes;
  int resident_blocks;  // how many one compute unit runs at once
};

// Loads the device code, which fails if it was not built for this GPU.
int load_on_current_device();
// Fills in the kernel for a tile and an input type.
int prepare(TileKind kind, gemm_core_dtype input, Kernel* kernel);

// Fills in the only kernel for a problem that needs_int64_sum. That kernel cannot split k.
int prepare_int64(Kernel* kernel);

int launch_gemm(const Kernel& kernel, const Problem& problem, const Call& call);

// Launches a GEMM with k cut into `parts`. `scratch` must hold that many dense copies of d, in the
// type of the sum.
int launch_split_gemm(const Kernel& kernel, const Problem& problem, const Call& call, int parts,
                      void* scratch);

int launch_epilogue(const Problem& problem, const Call& call, const void* product);
int launch_relu(const Problem& problem, const Call& call);

}  // namespace gemm_core::kernels
