#include "process.hpp"

namespace gemm_core {
namespace {

// One bit for each kind of memory.
std::atomic<unsigned> used_memories{0}, lost_memories{0};
std::atomic<bool> forked{false};

__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    forked = true;
    lost_memories = used_memories.load();
  });
}

}  // namespace

void note_use_of(gemm_core_memory memory) {
  if (memory != GEMM_CORE_HOST) used_memories |= 1u << memory;
}

bool lost_to_fork(gemm_core_memory memory) { return lost_memories >> memory & 1; }

bool was_forked() { return forked; }

}  // namespace gemm_core
