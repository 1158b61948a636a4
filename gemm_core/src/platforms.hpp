// The table of platforms (ROCm, CUDA and the host), with their back ends and vendor libraries.
#pragma once

#include "common/error.hpp"
#include "common/util.hpp"

namespace gemm_core {

// One kind of memory, and the back ends and libraries that work on it.
struct Platform {
  gemm_core_memory memory;
  std::string title;
  std::string directory_prefix;  // "rocm" for plugin directories such as rocm7.2
  Strings backends;              // best first; the last has the built-in kernels
  Strings libraries;             // without versions; the first is the runtime
  const char* root_variable;
  const char* default_root;
};

inline const std::vector<Platform>& platforms() {
  static const auto& all = *new std::vector<Platform>{
      {GEMM_CORE_ROCM,
       "ROCm",
       "rocm",
       {"hipblaslt", "rocblas", "hip"},
       {"libamdhip64", "librocblas", "libhipblaslt"},
       "ROCM_PATH",
       "/opt/rocm"},
      {GEMM_CORE_CUDA,
       "CUDA",
       "cuda",
       {"cublaslt", "cublas", "cuda"},
       {"libcudart", "libcublas", "libcublasLt"},
       "CUDA_PATH",
       "/usr/local/cuda"},
      {GEMM_CORE_HOST, "host", "cpu", {"cpu"}, {}, nullptr, nullptr},
  };
  return all;
}

inline const Platform& platform_of(gemm_core_memory memory) {
  for (const Platform& platform : platforms()) {
    if (platform.memory == memory) return platform;
  }
  throw_invalid("memory must be GEMM_CORE_HOST, GEMM_CORE_ROCM or GEMM_CORE_CUDA");
}

}  // namespace gemm_core
