// A pool of library handles and buffers, which keeps two streams or graphs from using one at once.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "common/util.hpp"
#include "gpu/resources.hpp"

namespace gemm_core {

// These per-device limits bound the memory. Nothing is ever freed, because a graph may replay at
// any time, and freeing would stall the device.
constexpr size_t kOwnSlots = 8;     // the first streams have one each
constexpr size_t kSharedSlots = 4;  // later streams take turns, ordered by events

// Returns the most slots that captured graphs may hold. Each capture keeps the slot that it used.
inline size_t graph_slots() {
  static const size_t slots = getenv_number({"GEMM_CORE_GRAPH_WORKSPACES"}, "workspaces", 16);
  return slots;
}

// One device's slots, each holding a `State`. `State` has a default constructor, and
// prepare_for_capture(), after which it never allocates. The device must be current in all calls.
template <typename State>
class StreamPool {
  struct Slot {
    State state;
    std::mutex mutex;
    vendor::Stream stream = nullptr;
    unsigned long long capture = 0;  // of a graph's slot
    std::thread::id thread;          // of a shared slot, as are the next two
    uint64_t last_use = 0;
    Event done;
  };
  using Slots = std::vector<std::unique_ptr<Slot>>;

 public:
  // Exclusive use of a slot's state, for queueing work on one stream.
  class Lease {
   public:
    explicit Lease(Slot& slot, std::optional<vendor::Stream> ordered = {})
        : slot_(slot), lock_(slot.mutex), ordered_(ordered) {
      if (ordered_) GPU_CALL(StreamWaitEvent, *ordered_, slot_.done.get(), 0);
    }
    ~Lease() {
      if (ordered_) static_cast<void>(GPU(EventRecord)(slot_.done.get(), *ordered_));
    }
    State& operator*() const { return slot_.state; }

   private:
    Slot& slot_;
    std::lock_guard<std::mutex> lock_;
    std::optional<vendor::Stream> ordered_;
  };

  static StreamPool& of(int device) {
    // Never destroyed: at exit the runtime may be gone first.
    static auto& pools = *new std::map<int, StreamPool>;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    return pools[device];
  }

  // Leases the slot for a stream. Work that leaves nothing in the state's device memory need not be
  // `exclusive`, and then uses up no slot during a capture.
  Lease lease(vendor::Stream stream, bool exclusive) {
    auto status = GPU(StreamCaptureStatusNone);
    GPU_CALL(StreamIsCapturing, stream, &status);
    if (status != GPU(StreamCaptureStatusNone)) return Lease(slot_for_capture(stream, exclusive));
    const auto [slot, shared] = slot_for_stream(stream);
    return shared ? Lease(*slot, stream) : Lease(*slot);
  }

 private:
  // Returns the slot for a capturing stream. It creates nothing: a new graph takes the spare slot.
  Slot& slot_for_capture(vendor::Stream stream, bool exclusive) {
    auto status = GPU(StreamCaptureStatusNone);
    unsigned long long capture = 0;
    GPU_CALL(StreamGetCaptureInfo, stream, &status, &capture);
    const std::lock_guard lock(mutex_);
    if (own_.empty() && shared_.empty()) {
      throw_failure(
          "a graph is being captured, and no ordinary call before it has made a library handle");
    }
    if (!exclusive) return own_.empty() ? *shared_.front() : *own_.front();
    for (const auto& slot : graphs_) {
      if (slot->capture == capture && slot->stream == stream) return *slot;
    }
    capturing_thread_ = std::this_thread::get_id();
    if (graphs_.size() == graph_slots()) {
      throw_failure("captured graphs hold all " + std::to_string(graph_slots()) +
                    " workspaces that GEMM_CORE_GRAPH_WORKSPACES allows");
    }
    if (!spare_)
      throw_failure(
          "a graph is being captured, and no ordinary call since the last capture has made a spare "
          "workspace");
    spare_->stream = stream;
    spare_->capture = capture;
    graphs_.push_back(std::move(spare_));
    return *graphs_.back();
  }

  // Returns the slot for an ordinary call, and whether other streams share it.
  std::pair<Slot*, bool> slot_for_stream(vendor::Stream stream) {
    const std::lock_guard lock(mutex_);
    // The handle StreamPerThread stands for a different stream in each thread.
    Slot* const own = stream == GPU(StreamPerThread) ? nullptr : own_slot(stream);
    Slot* const slot = own ? own : shared_slot(stream);
    if (may_make_spare() && calls_until_retry_-- == 0) make_spare();
    return {slot, !own};
  }

  Slot* own_slot(vendor::Stream stream) {
    for (const auto& slot : own_) {
      if (slot->stream == stream) return slot.get();
    }
    if (own_.size() == kOwnSlots) return nullptr;
    const AllocationScope scope;
    own_.push_back(std::make_unique<Slot>());
    own_.back()->stream = stream;
    return own_.back().get();
  }

  Slot* shared_slot(vendor::Stream stream) {
    const auto thread = std::this_thread::get_id();
    Slot *same = nullptr, *oldest = nullptr;
    for (const auto& slot : shared_) {
      if (slot->stream == stream && slot->thread == thread) same = slot.get();
      if (!oldest || slot->last_use < oldest->last_use) oldest = slot.get();
    }
    Slot* const slot = same ? same : shared_.size() < kSharedSlots ? add_shared_slot() : oldest;
    slot->stream = stream;
    slot->thread = thread;
    slot->last_use = ++uses_;
    return slot;
  }

  Slot* add_shared_slot() {
    const AllocationScope scope;
    auto slot = std::make_unique<Slot>();
    GPU_CALL(EventCreateWithFlags, slot->done.receive(), GPU(EventDisableTiming));
    shared_.push_back(std::move(slot));
    return shared_.back().get();
  }

  // Returns whether this thread should create the spare slot. Creating a hipBLASLt handle cancels
  // any capture, and only the capturing thread knows when its capture is over.
  bool may_make_spare() const {
    const auto thread = std::this_thread::get_id();
    return !spare_ && graphs_.size() < graph_slots() &&
           capturing_thread_.value_or(thread) == thread;
  }

  void make_spare() {
    calls_until_retry_ = 0;
    try {
      const AllocationScope scope;
      auto slot = std::make_unique<Slot>();
      slot->state.prepare_for_capture();
      spare_ = std::move(slot);
    } catch (const Error&) {
      calls_until_retry_ = 1000;  // memory is short, and this call needs no spare
    }
  }

  std::mutex mutex_;
  Slots own_, shared_, graphs_;
  std::unique_ptr<Slot> spare_;
  std::optional<std::thread::id> capturing_thread_;  // the latest
  int calls_until_retry_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace gemm_core
