// The device memory that goes with one library handle.
#pragma once

#include "gpu/resources.hpp"

namespace gemm_core {

constexpr int64_t kScratchBytes = int64_t{32} << 20;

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
