// Launches a tuned Triton kernel from its code object. The kernel's source is triton_kernel.py in
// the Python package. Kernels stored in tuning files depend on its parameter list, which must never
// change.
#pragma once

#include "common/blas_view.hpp"
#include "gpu/device/schedule.hpp"
#include "gpu/devices.hpp"
#include "gpu/vendor/modules.hpp"

namespace gemm_core {

class TritonGemm {
 public:
  // Checks that the kernel fits the problem, and loads it. The problem's device must be current.
  TritonGemm(const Problem& problem, const Solution& solution, vendor::Stream stream)
      : problem_(problem),
        name_(solution.text("triton")),
        rows_(solution.number("rows", 16, 1024)),
        columns_(solution.number("columns", 16, 1024)),
        threads_(solution.number("threads", 32, 1024)),
        shared_bytes_(solution.number("shared", 0, 1 << 20)),
        group_(solution.number("group", 1, 1024)),
        parts_(solution.number("parts", 1, kernels::kMaxParts)) {
    solution.allow_only({"triton", "rows", "columns", "threads", "shared", "group", "parts"});
    const auto a = blas_view(problem.a, problem.m, problem.k);
    const auto b = blas_view(problem.b, problem.k, problem.n);
    const auto d = blas_view(problem.d, problem.m, problem.n);
    if (!a || !b || !d || d->transposed || problem.batch_rank > 1 || problem.has_amax ||
        problem.has_scale_out || outputs() > INT_MAX || problem.batch_count > kMaxBatches) {
      throw_unsupported("the Triton kernel does not take this problem");
    }
    if (parts_ > 1 && parts_ * outputs() * int64_t{sizeof(float)} > kernels::kScratchBytes) {
      throw_unsupported("the partial sums of the split k do not fit the scratch memory");
    }
    leading_ = {a->leading, b->leading, d->leading};
    function_ = load(solution.code(), stream);
  }

  bool splits() const { return parts_ > 1; }

  // Launches the kernel. Without scratch memory, k is not split.
  void launch(Call call, void* scratch) const {
    const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
    const Problem& p = problem_;
    int32_t m = narrow(p.m), n = narrow(p.n), k = narrow(p.k), group = group_;
    int32_t parts = scratch ? parts_ : 1, adds_parts = 0;
    auto [lda, ldb, ldd] = leading_;
    int64_t strides[] = {p.a.batch_strides[0], p.b.batch_strides[0], p.d.batch_strides[0]};
    float alpha = call.alpha, beta = call.beta;
    void* unused = nullptr;  // Triton appends two buffers of its own
    void* arguments[] = {
        &call.a,     &call.b,     &call.c,     &call.bias, &call.scale_a, &call.scale_b, &call.d,
        &scratch,    &m,          &n,          &k,         &lda,          &ldb,          &ldd,
        strides,     strides + 1, strides + 2, &alpha,     &beta,         &group,        &parts,
        &adds_parts, &unused,     &unused};
    const auto run = [&](int64_t blocks, int height) {
      vendor::launch_kernel(function_, dim3(blocks, height, p.batch_count), threads_, shared_bytes_,
                            arguments, static_cast<vendor::Stream>(call.stream));
    };
    run(kernels::divide_up(m, rows_) * kernels::divide_up(n, columns_), parts);
    adds_parts = parts > 1;
    if (adds_parts) run(kernels::divide_up(p.m * p.n, kSumsPerThread * threads_), 1);
  }

  std::string kernel_name() const {
    return "Triton " + name_ + ", groups of " + std::to_string(group_) +
           (splits() ? ", k in " + std::to_string(parts_) + " parts" : "");
  }

 private:
  static constexpr int64_t kSumsPerThread = 4, kMaxBatches = 65535;

  int64_t outputs() const { return problem_.batch_count * problem_.m * problem_.n; }

  // Loads a code object, once per device. It is never unloaded, because a stream or a graph may
  // still hold the kernel after its plan is destroyed.
  vendor::Function load(std::string_view code, vendor::Stream stream) const {
    struct Loaded {
      vendor::Module module;
      vendor::Function function{};
    };
    static auto& known = *new std::map<std::pair<int, std::string>, Loaded>;
    static std::mutex mutex;
    if (!starts_with(code, "\177ELF")) throw_unsupported("the Triton kernel's code is missing");
    const std::lock_guard lock(mutex);
    auto& [key, loaded] = *known.try_emplace({problem_.device, std::string(code)}).first;
    if (loaded.function) return loaded.function;

    auto capture = GPU(StreamCaptureStatusNone);
    GPU_CALL(StreamIsCapturing, stream, &capture);
    if (capture != GPU(StreamCaptureStatusNone)) {
      throw_failure("a graph is being captured, and no earlier call has loaded the kernel");
    }
    try {
      const AllocationScope scope;
      return loaded.function =
                 vendor::load_kernel(loaded.module, key.second.data(), "gemm", shared_bytes_);
    } catch (const Error& error) {
      throw_unsupported(error.what());  // trying again at each call would be slow
    }
  }

  Problem problem_;
  std::string name_;
  int32_t rows_, columns_, threads_, shared_bytes_, group_, parts_;
  std::array<int32_t, 3> leading_;
  vendor::Function function_;
};

}  // namespace gemm_core
