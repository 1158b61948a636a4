// Owners of vendor objects, and the state that a library needs once per stream.
#pragma once

#include <thread>
#include <tuple>

#include "common/lru_cache.hpp"
#include "gpu/vendor/runtime.hpp"

namespace gemm_core {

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

// A library handle or a workspace must never serve two streams at once. `State` is constructed from
// the stream, with the device current.
template <typename State>
std::shared_ptr<State> state_of_stream(int device, vendor::Stream stream) {
  constexpr size_t kMaxStreams = 16;
  using Key = std::tuple<int, vendor::Stream, std::thread::id>;
  // Never destroyed: at exit the runtime may be gone first.
  static auto& states = *new LruCache<Key, State>(kMaxStreams);

  const bool per_thread = stream == GPU(StreamPerThread);
  const Key key{device, stream, per_thread ? std::this_thread::get_id() : std::thread::id()};
  if (auto state = states.find(key)) return state;

  // hipBLASLt exits if it cannot allocate, as during a capture.
  auto capture = GPU(StreamCaptureStatusNone);
  GPU_CALL(StreamIsCapturing, stream, &capture);
  if (capture != GPU(StreamCaptureStatusNone)) fail("cannot make a handle during graph capture");
  return states.insert(key, std::make_shared<State>(stream));
}

}  // namespace gemm_core
