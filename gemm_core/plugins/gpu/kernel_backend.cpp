// The hip and cuda back ends, which run the built-in kernel. They accept every problem.
#include "common/blas_view.hpp"
#include "common/make_table.hpp"
#include "common/transposed.hpp"
#include "gpu/amd_arch.hpp"
#include "gpu/device/schedule.hpp"
#include "gpu/devices.hpp"
#include "gpu/stream_pool.hpp"
#include "gpu/triton_gemm.hpp"

namespace gemm_core {
namespace {

void check(int status, const char* call) {
  vendor::check_runtime(static_cast<GPU(Error_t)>(status), call);
}

// Returns the tiles that the scheduler may choose from. A tuned solution or GEMM_CORE_KERNEL_TILE
// restricts them to one.
std::vector<kernels::TileKind> wanted_tiles(const Solution& solution) {
  const bool is_tuned = solution.has("tile");
  const std::string name =
      is_tuned ? solution.text("tile") : getenv_string("GEMM_CORE_KERNEL_TILE");
  if (name.empty()) return {kernels::TileKind::kThin, kernels::TileKind::kLarge};
  if (name == "large") return {kernels::TileKind::kLarge};
  if (name == "thin") return {kernels::TileKind::kThin};
  if (is_tuned) throw_unsupported("the setting tile must be large or thin");
  throw_failure("GEMM_CORE_KERNEL_TILE must be large or thin, not " + name);
}

// Returns the split of k that a solution or GEMM_CORE_KERNEL_PARTS sets, or 0 if neither does.
int wanted_parts(const Solution& solution) {
  if (solution.has("parts")) return solution.number("parts", 1, kernels::kMaxParts);
  const char* const value = std::getenv("GEMM_CORE_KERNEL_PARTS");
  if (!value || !*value) return 0;
  char* end = nullptr;
  const long parts = std::strtol(value, &end, 10);
  if (!*end && parts >= 1 && parts <= kernels::kMaxParts) return parts;
  throw_failure("GEMM_CORE_KERNEL_PARTS must be from 1 to " + std::to_string(kernels::kMaxParts) +
                ", not " + value);
}

// The device buffer for the partial sums of a split k. It is allocated on first use.
class SplitKScratch {
 public:
  void* get() {
    if (!memory_.get()) {
      const AllocationScope scope;
      GPU_CALL(Malloc, memory_.receive(), kernels::kScratchBytes);
    }
    return memory_.get();
  }

  void prepare_for_capture() { get(); }

 private:
  DeviceMemory memory_;
};

// The plan for the built-in kernel, or for a tuned Triton kernel. make_table.hpp describes the
// interface.
class KernelPlan : public GpuPlan<KernelPlan> {
 public:
  // Throws if the kernels were not built for an AMD GPU, because HIP can crash on code for another
  // GPU. CUDA reports an error itself.
  static void check_arch(const std::string& arch) {
    if (!vendor::kIsRocm) return;
    for (const std::string& built : split(GEMM_CORE_KERNEL_ARCHS, ',')) {
      if (runs_on(built, arch)) return;
    }
    throw_unsupported("not built for " + arch);
  }

  static void check_device(int device) {
    GpuPlan::check_device(device);
    const DeviceScope scope(device);
    check(kernels::load_on_current_device(), "FuncGetAttributes");
  }

  static TuningEnvironment environment_of(int device, void*) { return gpu_environment(device, ""); }

  static Strings solutions(const Problem& problem, const PluginTable*, void*) {
    Strings found, schedules{KernelPlan(problem, {}, nullptr, nullptr).describe()};
    for (const int parts : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      for (const std::string tile : {"large", "thin"}) {
        const std::string settings = "tile=" + tile + " parts=" + std::to_string(parts);
        const KernelPlan plan(problem, solution_with(settings), nullptr, nullptr);
        if (contains(schedules, plan.describe())) continue;
        schedules.push_back(plan.describe());
        found.push_back(settings);
      }
    }
    return found;
  }

  KernelPlan(const Problem& problem, const Solution& solution, const PluginTable*, void* stream)
      : transposed_(!solution.has("triton") && kernels::runs_transposed(problem)),
        problem_(transposed_ ? transposed(problem) : problem) {
    if (is_empty(problem_)) return;
    const DeviceScope scope(problem_.device);
    if (solution.has("triton")) {
      triton_.emplace(problem_, solution, static_cast<vendor::Stream>(stream));
      return;
    }
    solution.allow_only({"tile", "parts"});
    if (needs_int64_sum(problem_)) {
      check(kernels::prepare_int64(&unsplit_.kernel), "FuncGetAttributes");
      unsplit_.whole_columns = problem_.n;
      best_ = unsplit_;
      return;
    }
    const int parts = wanted_parts(solution);
    for (const kernels::TileKind kind : wanted_tiles(solution)) {
      kernels::Kernel kernel;
      check(kernels::prepare(kind, problem_.a.dtype, &kernel), "FuncGetAttributes");
      const kernels::Scheduler scheduler(problem_, kernel,
                                         device_properties(problem_.device).multiProcessorCount);
      best_ = faster(parts ? scheduler.in_parts(parts) : scheduler.best(), best_);
      unsplit_ = faster(scheduler.unsplit(), unsplit_);
    }
  }

  void run(const Call& given) const {
    const Call call = transposed_ ? transposed(given) : given;
    const DeviceScope scope(problem_.device);
    if (call.amax) GPU_CALL(MemsetAsync, call.amax, 0, sizeof *call.amax, stream_of(call));
    const bool splits = triton_ ? triton_->splits() : best_.parts > 1;
    if (is_empty(problem_) || (splits && try_split(call))) return;
    launch(call, nullptr);
  }

  std::string kernel_name() const { return describe(); }

  std::string describe() const {
    if (is_empty(problem_)) return "nothing to compute";
    if (triton_) return triton_->kernel_name();
    std::string text = "tiles of " + std::to_string(best_.kernel.rows) + " x " +
                       std::to_string(best_.kernel.columns);
    if (needs_int64_sum(problem_)) text += ", with int64 sums";
    if (best_.parts > 1) text += ", k in " + std::to_string(best_.parts) + " parts";
    if (best_.parts > 1 && best_.whole_columns > 0) {
      text += (transposed_ ? " from row " : " from column ") + std::to_string(best_.whole_columns);
    }
    return text;
  }

 private:
  static vendor::Stream stream_of(const Call& call) {
    return static_cast<vendor::Stream>(call.stream);
  }

  // Launches the kernel. Without scratch memory, k is not split.
  void launch(const Call& call, void* scratch) const {
    if (triton_) return triton_->launch(call, scratch);
    check(kernels::launch(scratch ? best_ : unsplit_, problem_, call, scratch), "LaunchKernel");
  }

  // Launches with k split. Returns false if there is no scratch memory, because memory is short or
  // because a graph is being captured and the pool has no spare slot.
  bool try_split(const Call& call) const {
    void* scratch = nullptr;
    try {
      const auto lease =
          StreamPool<SplitKScratch>::of(problem_.device).lease(stream_of(call), true);
      scratch = (*lease).get();
      launch(call, scratch);
    } catch (const Error&) {
      if (scratch) throw;
    }
    return scratch != nullptr;
  }

  bool transposed_;
  Problem problem_;
  kernels::Schedule best_, unsplit_;
  std::optional<TritonGemm> triton_;  // if set, it replaces the schedules
};

PluginTable make_table_with_epilogue() {
  PluginTable table = make_table<KernelPlan>();
  table.run_epilogue = [](const Problem* problem, const Call* call, const void* product,
                          Message* message) {
    return catch_errors(message, [&] {
      check(kernels::launch_epilogue(*problem, *call, product), "LaunchKernel");
    });
  };
  table.run_relu = [](const Problem* problem, const Call* call, Message* message) {
    return catch_errors(message,
                        [&] { check(kernels::launch_relu(*problem, *call), "LaunchKernel"); });
  };
  return table;
}

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table_with_epilogue();
  return &table;
}
