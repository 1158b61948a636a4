// Runs conversions and epilogues on several cores. Threads last for one loop, so that no pool has
// to survive a fork or competes with the BLAS's own.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>

namespace gemm_core::cpu {

constexpr int kMaxThreads = 8;                     // more would only wait for memory
constexpr int64_t kElementsPerThread = 256 << 10;  // fewer would not repay its start

// Returns the number of threads to use: the cores in the affinity mask, or fewer if the user has
// limited the BLAS.
inline int usable_threads() {
  static const int count = [] {
    cpu_set_t cores;
    const int most = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : INT_MAX;
    for (const char* name : {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}) {
      const char* limit = std::getenv(name);
      if (limit && std::atoi(limit) > 0) return std::min({std::atoi(limit), most, kMaxThreads});
    }
    return std::min(most, kMaxThreads);
  }();
  return count;
}

// Calls body(begin, end), which must not throw, for ranges that cover `lines` lines once.
template <typename Body>
void parallel_for(int64_t lines, int64_t length, const Body& body) {
  const int64_t wanted = std::min(lines, lines * length / kElementsPerThread);
  if (wanted < 2 || usable_threads() < 2) return body(0, lines);

  // Threads take small ranges, so the others do the work of a thread that starts late or never.
  struct Job {
    const Body& body;
    int64_t lines, step;
    std::atomic<int64_t> next;
  } job{body, lines, std::max<int64_t>(1, kElementsPerThread / 4 / length), {0}};
  const auto work = [](void* pointer) -> void* {
    Job& shared = *static_cast<Job*>(pointer);
    for (int64_t begin; (begin = shared.next.fetch_add(shared.step)) < shared.lines;) {
      shared.body(begin, std::min(shared.lines, begin + shared.step));
    }
    return nullptr;
  };
  pthread_t threads[kMaxThreads];
  int started = 0;
  while (started + 1 < std::min<int64_t>(wanted, usable_threads()) &&
         pthread_create(&threads[started], nullptr, work, &job) == 0) {
    ++started;
  }
  work(&job);
  while (started > 0) pthread_join(threads[--started], nullptr);
}

}  // namespace gemm_core::cpu
