// Keeps the library's state safe across fork(), and detects GPUs that a forked child cannot use.
#pragma once

#include <pthread.h>

#include <atomic>

#include "platforms.hpp"

namespace gemm_core {

// Returns this process's instance of T. A forked child makes a new one, because another thread may
// have held a lock in the parent's. No instance is ever destroyed, because at exit the vendor
// libraries may be unloaded first.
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

// Records that this process uses a platform. Call it before anything that starts a GPU runtime.
void record_use_of(gemm_core_memory memory);
// Returns whether this process was forked after the platform's GPU runtime had started.
bool is_unusable_after_fork(gemm_core_memory memory);
bool was_forked();

}  // namespace gemm_core
