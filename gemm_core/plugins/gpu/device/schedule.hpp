// Host code that chooses how the built-in kernel runs a problem: the orientation, the tile, and the
// split of k.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "gpu/device/kernels.hpp"

namespace gemm_core::kernels {

constexpr int64_t kScratchBytes = 24 << 20;
constexpr int64_t kMaxParts = 64;

// Returns whether to compute d.T = b.T @ a.T instead, because stores are fastest along rows.
inline bool runs_transposed(const Problem& problem) {
  if (problem.m == 1 || problem.n == 1) return false;
  return std::abs(problem.d.row_stride) < std::abs(problem.d.column_stride);
}

inline Problem with_columns(Problem problem, int64_t count) {
  problem.n = count;
  return problem;
}

// Returns the call with its pointers advanced to a column of d.
inline Call from_column(const Problem& problem, Call call, int64_t column) {
  const auto move = [&](const void* data, const Layout& layout) -> const void* {
    if (!data) return nullptr;
    return static_cast<const char*>(data) +
           column * layout.column_stride * element_size(layout.dtype);
  };
  call.b = move(call.b, problem.b);
  call.c = move(call.c, problem.c);
  call.bias = move(call.bias, problem.bias);
  call.d = const_cast<void*>(move(call.d, problem.d));
  call.scale_b = static_cast<const float*>(move(call.scale_b, problem.scale_b));
  return call;
}

// A kernel, a split of k, and the estimated time. Blocks run in rounds that fill the GPU. The first
// `whole_columns` columns make full rounds and run unsplit. The rest would leave most of the GPU
// idle, so their k is cut into `parts`.
struct Schedule {
  Kernel kernel{};
  int64_t whole_columns = 0;
  int parts = 1;
  double microseconds = HUGE_VAL;
};

inline Schedule faster(const Schedule& a, const Schedule& b) {
  return a.microseconds < b.microseconds ? a : b;
}

// Estimates the time of each split of k with a cost model, for one problem and kernel.
class Scheduler {
 public:
  Scheduler(const Problem& problem, const Kernel& kernel, int compute_units)
      : problem_(problem), kernel_(kernel), units_(compute_units) {}

  Schedule unsplit() const { return {kernel_, problem_.n, 1, estimate(problem_.n, 1)}; }

  Schedule best() const {
    Schedule best = unsplit();
    const int64_t whole_rounds = blocks(problem_.n) / round_size() * round_size();
    for (const int64_t whole : {int64_t{0}, whole_rounds / blocks(1) * kernel_.columns}) {
      for (int parts = 2; whole < problem_.n && parts <= most_parts(whole); ++parts) {
        best = faster(split(whole, parts), best);
      }
    }
    return best;
  }

  // Returns the schedule with as close to `wanted` parts as k and the scratch memory allow.
  Schedule in_parts(int64_t wanted) const {
    const int parts = std::min(wanted, most_parts(0));
    return parts > 1 ? split(0, parts) : unsplit();
  }

 private:
  // The cost model's constants, fitted on an H100. Times are in microseconds, and rates per
  // microsecond. Only their proportions matter.
  static constexpr double kLaunch = 3, kPerPart = 0.2, kStepLatency = 0.4;
  static constexpr double kMemoryRate = 3e6;                     // bytes, for the device
  static constexpr double kLoadRate = 1e5;                       // bytes, for one compute unit
  static constexpr double kWideRate = 1.7e5, kNarrowRate = 2e6;  // its multiply-adds
  static constexpr int kStepsToStartAndFinish = 2;

  int64_t steps() const { return divide_up(problem_.k, kernel_.depth); }
  int64_t round_size() const { return int64_t{units_} * std::max(kernel_.resident_blocks, 1); }

  int64_t blocks(int64_t columns) const {
    return problem_.batch_count * divide_up(problem_.m, kernel_.rows) *
           divide_up(columns, kernel_.columns);
  }

  int64_t part_bytes(int64_t whole_columns) const {
    return problem_.batch_count * problem_.m * (problem_.n - whole_columns) *
           element_size(sum_type(problem_.a.dtype));
  }

  int64_t most_parts(int64_t whole_columns) const {
    return std::min({kMaxParts, steps(), kScratchBytes / part_bytes(whole_columns)});
  }

  Schedule split(int64_t whole_columns, int parts) const {
    const double whole = whole_columns ? kLaunch + estimate(whole_columns, 1) : 0;
    const double joining =
        kLaunch + parts * (kPerPart + 2 * part_bytes(whole_columns) / kMemoryRate);
    return {kernel_, whole_columns, parts,
            whole + estimate(problem_.n - whole_columns, parts) + joining};
  }

  double estimate(int64_t columns, int parts) const {
    const int64_t size = element_size(problem_.a.dtype), count = blocks(columns) * parts;
    const double work = std::max(
        kernel_.rows * kernel_.columns * kernel_.depth / (size >= 4 ? kWideRate : kNarrowRate),
        (kernel_.rows + kernel_.columns) * kernel_.depth * size / kLoadRate);
    const int64_t sharing_a_unit = divide_up(std::min(count, round_size()), units_);
    return (kStepLatency + sharing_a_unit * work) * divide_up(count, round_size()) *
           (divide_up(steps(), parts) + kStepsToStartAndFinish);
  }

  const Problem& problem_;
  Kernel kernel_;
  int units_;
};

// Launches a schedule. `problem` and `call` must already be transposed if runs_transposed says so.
inline int launch(const Schedule& schedule, const Problem& problem, const Call& call,
                  void* scratch) {
  const int64_t whole = schedule.whole_columns;
  const int status = whole ? launch_gemm(schedule.kernel, with_columns(problem, whole), call) : 0;
  if (status || whole == problem.n) return status;
  return launch_split_gemm(schedule.kernel, with_columns(problem, problem.n - whole),
                           from_column(problem, call, whole), schedule.parts, scratch);
}

}  // namespace gemm_core::kernels
