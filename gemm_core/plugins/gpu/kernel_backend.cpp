// The hip and cuda back ends: our own kernel, which takes every problem.
#include "common/blas_view.hpp"
#include "common/make_table.hpp"
#include "gpu/amd_arch.hpp"
#include "gpu/device/kernels.hpp"
#include "gpu/devices.hpp"

namespace gemm_core {
namespace {

void check(int status, const char* call) {
  vendor::check_runtime(static_cast<GPU(Error_t)>(status), call);
}

class KernelPlan : public GpuPlan<KernelPlan> {
 public:
  // HIP can crash on code for another GPU, so names are compared first. CUDA reports an error.
  static void check_arch(const std::string& arch) {
    if (!vendor::kIsRocm) return;
    for (const std::string& built : split(GEMM_CORE_KERNEL_ARCHS, ',')) {
      if (runs_on(built, arch)) return;
    }
    refuse("not built for " + arch);
  }

  static void check_device(int device) {
    GpuPlan::check_device(device);
    const DeviceScope scope(device);
    check(kernels::load_on_current_device(), "FuncGetAttributes");
  }

  KernelPlan(const Problem& problem, const PluginTable*) : problem_(problem) {}

  void run(const Call& call) const {
    if (is_empty(problem_)) return;
    const DeviceScope scope(problem_.device);
    check(kernels::launch_gemm(problem_, call), "LaunchKernel");
  }

 private:
  Problem problem_;
};

PluginTable make_table_with_epilogue() {
  PluginTable table = make_table<KernelPlan>();
  table.run_epilogue = [](const Problem* problem, const Call* call, const void* product,
                          Message* message) {
    return answer(message, [&] {
      check(kernels::launch_epilogue(*problem, *call, static_cast<const float*>(product)),
            "LaunchKernel");
    });
  };
  return table;
}

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table_with_epilogue();
  return &table;
}
