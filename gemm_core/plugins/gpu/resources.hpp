// RAII owners of device memory, events and library handles, and the rules for creating them safely.
#pragma once

#include "gpu/vendor/runtime.hpp"

namespace gemm_core {

// Owns a vendor handle, and destroys it with `destroy`.
template <typename Handle, auto destroy>
class Owned {
 public:
  Owned() = default;
  ~Owned() {
    if (handle_) static_cast<void>(destroy(handle_));
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  Handle get() const { return handle_; }
  Handle* receive() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

// Freeing waits for the device, so no queued kernel can still be using the memory.
using DeviceMemory = Owned<void*, GPU(Free)>;
using Event = Owned<GPU(Event_t), GPU(EventDestroy)>;

// Lets this thread allocate without invalidating a graph that another stream is capturing.
class AllocationScope {
 public:
  AllocationScope() { GPU_CALL(ThreadExchangeStreamCaptureMode, &mode_); }
  ~AllocationScope() { static_cast<void>(GPU(ThreadExchangeStreamCaptureMode)(&mode_)); }
  AllocationScope(const AllocationScope&) = delete;
  AllocationScope& operator=(const AllocationScope&) = delete;

 private:
  GPU(StreamCaptureMode) mode_ = GPU(StreamCaptureModeRelaxed);
};

// Calls `create`, which makes a library handle, after checking that this is safe. hipblasLtCreate
// allocates a buffer and clears it on the default stream, which HIP forbids while any stream is
// capturing. It exits the process if either step fails, so this does both first, and throws
// instead.
template <typename Create>
void create_handle(bool calls_hipblaslt, Create create) {
  // Fails while a blocking stream is capturing, which creating a handle would invalidate.
  auto capture = GPU(StreamCaptureStatusNone);
  GPU_CALL(StreamIsCapturing, nullptr, &capture);
  if (!calls_hipblaslt) return create();
  {
    constexpr size_t kBytes = size_t{96} << 20;  // more than it and rocBLAS take together
    DeviceMemory memory;
    GPU_CALL(Malloc, memory.receive(), kBytes);
    GPU_CALL(Memset, memory.get(), 0, 1);
  }
  create();
  GPU_CALL(StreamSynchronize, nullptr);  // other streams would not wait for the clearing
}

constexpr int64_t kScratchBytes = int64_t{32} << 20;

// The device memory that goes with one library handle.
class LibraryBuffers {
 public:
  // Allocates the workspace. The extra bytes give even an empty workspace an address.
  explicit LibraryBuffers(size_t workspace_bytes) {
    GPU_CALL(Malloc, workspace_.receive(), workspace_bytes + kMaxAlignment);
  }

  void* workspace() const { return workspace_.get(); }

  // Returns the buffer for products that wait for the epilogue kernel. It is allocated on first
  // use, because most programs never need it.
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
