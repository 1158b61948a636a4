// Tracks which GPU runtimes had started before a fork.
#include "fork_safety.hpp"

#include <dlfcn.h>

namespace gemm_core {
namespace {

// One bit for each kind of memory.
std::atomic<unsigned> used_memories{0}, unusable_memories{0};
std::atomic<bool> forked{false};

// Returns whether any code in the process, such as PyTorch, has started ROCm. In a forked child,
// CUDA's calls return errors, but HIP's crash or hang. This HSA query does not start the runtime.
bool rocm_has_started() {
  void* const hsa = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!hsa) return false;
  constexpr int kMajorVersion = 0, kSuccess = 0;
  const auto get_info = reinterpret_cast<int (*)(int, void*)>(dlsym(hsa, "hsa_system_get_info"));
  uint16_t version;
  const bool started = get_info && get_info(kMajorVersion, &version) == kSuccess;
  dlclose(hsa);
  return started;
}

__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    forked = true;
    if (rocm_has_started()) record_use_of(GEMM_CORE_ROCM);
    unusable_memories = used_memories.load();
  });
}

}  // namespace

void record_use_of(gemm_core_memory memory) {
  if (memory != GEMM_CORE_HOST) used_memories |= 1u << memory;
}

bool is_unusable_after_fork(gemm_core_memory memory) { return unusable_memories >> memory & 1; }

bool was_forked() { return forked; }

}  // namespace gemm_core
