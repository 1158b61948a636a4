// The device memory that goes with one library handle.
#pragma once

#include "common/text.hpp"
#include "gpu/resources.hpp"

namespace gemm_core {

constexpr int64_t kScratchBytes = int64_t{32} << 20;

// As in PyTorch: KiB, CUDA's name wins, and a bad value costs only a warning.
inline size_t requested_workspace_bytes(size_t fallback) {
  for (const char* name : {"CUBLASLT_WORKSPACE_SIZE", "HIPBLASLT_WORKSPACE_SIZE"}) {
    const std::string text = environment(name);
    if (text.empty()) continue;
    if (text.size() <= 12 && text.find_first_not_of("0123456789") == std::string::npos) {
      return std::stoull(text) << 10;
    }
    std::fprintf(stderr, "gemm-core: %s must be a whole number of KiB, not '%s'; using %zu\n", name,
                 text.c_str(), fallback >> 10);
    break;
  }
  return fallback;
}

class LibraryBuffers {
 public:
  // The extra bytes give even an empty workspace an address.
  explicit LibraryBuffers(size_t workspace_bytes) {
    GPU_CALL(Malloc, workspace_.receive(), workspace_bytes + kMaxAlignment);
  }

  void* workspace() const { return workspace_.get(); }

  // For products on their way to our epilogue kernel. Most programs never need it.
  void* scratch() {
    if (!scratch_.get()) {
      const AllocationScope scope;
      GPU_CALL(Malloc, scratch_.receive(), kScratchBytes);
    }
    return scratch_.get();
  }

  void prepare_for_capture() { scratch(); }

 private:
  DeviceMemory workspace_, scratch_;
};

}  // namespace gemm_core
