// What a fork means for our state, and for the GPU.
#pragma once

#include <pthread.h>

#include <atomic>

#include "platforms.hpp"

namespace gemm_core {

// One T for each process. A forked child abandons its parent's, which another thread may have
// locked. None is ever destroyed: at exit the vendor libraries may be gone first.
template <typename T>
T& per_process() {
  static std::atomic<T*> instance{nullptr};
  T* existing = instance.load();
  if (existing) return *existing;
  auto fresh = std::make_unique<T>();
  pthread_atfork(nullptr, nullptr, [] {
    [[maybe_unused]] static T* volatile abandoned;  // still reachable, for leak checkers
    if (T* inherited = instance.exchange(nullptr)) abandoned = inherited;
  });
  return instance.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

inline constexpr char kForkAdvice[] =
    "a GPU cannot be used after a fork from a process that had used it; start workers with "
    "multiprocessing's 'spawn' method, or fork before the first GPU call";

// Call this before anything that starts a GPU runtime.
void note_use_of(gemm_core_memory memory);
bool lost_to_fork(gemm_core_memory memory);
bool was_forked();

}  // namespace gemm_core
