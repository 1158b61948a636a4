// What the core knows of each kind of memory: its back ends, and its vendor's libraries.
#pragma once

#include "common/error.hpp"
#include "common/util.hpp"

namespace gemm_core {

struct Family {
  gemm_core_memory memory;
  std::string title;
  std::string folder_prefix;  // of its plugin folders, such as rocm7.2
  Strings backends;           // best first; the last holds our own kernels
  Strings libraries;          // without versions; the first is the runtime
  const char* root_variable;
  const char* default_root;
};

inline const std::vector<Family>& families() {
  static const auto& all = *new std::vector<Family>{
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

inline const Family& family_of(gemm_core_memory memory) {
  for (const Family& family : families()) {
    if (family.memory == memory) return family;
  }
  reject("memory must be GEMM_CORE_HOST, GEMM_CORE_ROCM or GEMM_CORE_CUDA");
}

}  // namespace gemm_core
