// The plan that the four vendor library back ends share. It chooses between the library's fused
// epilogue and gemm-core's epilogue kernel.
#pragma once

#include "gpu/devices.hpp"
#include "gpu/library_gemm.hpp"
#include "gpu/problem_split.hpp"
#include "gpu/stream_pool.hpp"

namespace gemm_core {

// Runs a problem as one or more calls of a library. `Gemm` is one such call, and has
//   State                        a LibraryBuffers with the library's handle;
//   Gemm(problem, kernel, state) which throws unless the library can do all of the problem, with
//                                that kernel, or with its own choice if `kernel` is empty;
//   run(call, state)             which throws if the library does not launch it;
//   kernels(state)               which lists the values of `kernel` for this problem;
//   uses_state_memory(), describe(), kernel_name();
//   the static check_arch(arch), check_inputs(problem), fuses_slowly(problem) and version(state).
// It is never asked for ReLU or amax: both vendors have kernels in which those drop a NaN.
template <typename Gemm>
class LibraryPlan : public GpuPlan<LibraryPlan<Gemm>> {
  using State = typename Gemm::State;

  // Who applies the epilogue. The last two keep the product in the type of the sum, in d or in
  // scratch memory, so that results are rounded once on every route.
  enum Route { kLibraryAlone, kEpilogueInPlace, kEpilogueFromScratch };

 public:
  static void check_arch(const std::string& arch) { Gemm::check_arch(arch); }

  static TuningEnvironment environment_of(int device, void* stream) {
    const DeviceScope scope(device);
    const auto state =
        StreamPool<State>::of(device).lease(static_cast<vendor::Stream>(stream), false);
    return gpu_environment(device, Gemm::version(*state));
  }

  // Lists the library's kernels. Those with a fused and a separate epilogue alternate, so that a
  // short search sees the best of both.
  static Strings solutions(const Problem& problem, const PluginTable* kernels, void* stream) {
    Strings fused = solutions_with("epilogue=fused", problem, kernels, stream), separate, all;
    if (fused.empty() || needs_epilogue(problem)) {
      separate = solutions_with("epilogue=separate", problem, kernels, stream);
    }
    for (size_t rank = 0; rank < std::max(fused.size(), separate.size()); ++rank) {
      if (rank < fused.size()) all.push_back(fused[rank]);
      if (rank < separate.size()) all.push_back(separate[rank]);
    }
    return all;
  }

  LibraryPlan(const Problem& given, const Solution& solution, const PluginTable* kernels,
              void* stream)
      : given_(given), kernels_(kernels) {
    solution.allow_only({"epilogue", "kernel"});
    require_library_inputs(given);
    Gemm::check_inputs(given);
    const auto out = blas_view(given.d, given.m, given.n);
    transposes_ = out && out->transposed;
    const Problem problem = transposes_ ? transposed(given) : given;

    const DeviceScope scope(given_.device);
    pool_ = &StreamPool<State>::of(given_.device);
    const auto state = pool_->lease(static_cast<vendor::Stream>(stream), false);
    const std::vector<Route> routes = routes_for(problem, solution.text("epilogue"));
    for (const Route route : routes) {
      try {
        prepare(route, problem, solution.text("kernel"), *state);
        return;
      } catch (const Error& error) {
        if (error.status() != GEMM_CORE_UNSUPPORTED || route == routes.back()) throw;
        if (route == kLibraryAlone) why_not_fused_ = error.what();
      }
    }
  }

  void run(const Call& given) const {
    if (route_ == kLibraryAlone && blas_would_skip_a_term(given_, given)) {
      return with_separate_epilogue(given.stream).run(given);
    }
    bool c_is_overwritten = false;
    try {
      const DeviceScope scope(given_.device);
      const auto stream = static_cast<vendor::Stream>(given.stream);
      const auto state = pool_->lease(stream, uses_state_memory_);
      const bool finishes = route_ != kLibraryAlone && (!only_alpha_ || given.alpha != 1);
      if (finishes && !why_no_epilogue_.empty()) throw_unsupported(why_no_epilogue_);
      void* const scratch = route_ == kEpilogueFromScratch ? (*state).scratch() : nullptr;
      if (finishes && given.amax) GPU_CALL(MemsetAsync, given.amax, 0, sizeof(float), stream);
      parts_->for_each(transposes_ ? transposed(given) : given, [&](bool is_short, Call call) {
        const Call product = route_ == kLibraryAlone ? call : product_call(call, scratch);
        gemms_[is_short]->run(product, *state);
        if (finishes) {
          call_plugin(kernels_->run_epilogue, &parts_->shape(is_short), &call,
                      static_cast<const void*>(product.d));
        }
        c_is_overwritten = given_.c_is_d;
        if (has_separate_relu_) call_plugin(kernels_->run_relu, &parts_->shape(is_short), &call);
      });
    } catch (const Error& error) {
      // The next back end can take over only while the inputs are intact.
      throw Error(c_is_overwritten ? GEMM_CORE_FAILED : GEMM_CORE_UNSUPPORTED, error.what());
    }
  }

  std::string describe() const {
    std::string text = gemms_[0]->describe();
    if (parts_->count() > 1) text += ", in " + std::to_string(parts_->count()) + " parts";
    if (has_separate_relu_) return text + ", then our ReLU";
    if (route_ == kLibraryAlone || only_alpha_) return text;
    return text + ", then our epilogue (" +
           (why_not_fused_.empty() ? "the library's is slower" : why_not_fused_) + ")";
  }

  std::string kernel_name() const {
    if (has_separate_relu_) return gemms_[0]->kernel_name() + ", then our ReLU";
    const bool alone = route_ == kLibraryAlone || only_alpha_;
    return gemms_[0]->kernel_name() + (alone ? "" : ", then our epilogue");
  }

 private:
  // Returns the routes to try, in order. `epilogue` is the setting of a tuned solution, or empty.
  static std::vector<Route> routes_for(const Problem& problem, const std::string& epilogue) {
    if (epilogue == "fused") return {kLibraryAlone};
    if (epilogue == "separate") return {kEpilogueInPlace, kEpilogueFromScratch};
    if (!epilogue.empty()) throw_unsupported("the setting epilogue must be fused or separate");
    if (Gemm::fuses_slowly(problem)) return {kEpilogueInPlace, kLibraryAlone, kEpilogueFromScratch};
    return {kLibraryAlone, kEpilogueInPlace, kEpilogueFromScratch};
  }

  // Lists the solutions that have this epilogue setting.
  static Strings solutions_with(const std::string& epilogue, const Problem& problem,
                                const PluginTable* kernels, void* stream) {
    std::optional<LibraryPlan> plan;
    try {
      plan.emplace(problem, solution_with(epilogue), kernels, stream);
    } catch (const Error& error) {
      if (error.status() != GEMM_CORE_UNSUPPORTED) throw;
      return {};
    }
    const DeviceScope scope(problem.device);
    const auto state = plan->pool_->lease(static_cast<vendor::Stream>(stream), false);
    Strings settings = plan->gemms_[0]->kernels(*state);
    for (std::string& kernel : settings) kernel = epilogue + " kernel=" + kernel;
    return settings;
  }

  LibraryPlan with_separate_epilogue(void* stream) const {
    try {
      return LibraryPlan(given_, solution_with("epilogue=separate"), kernels_, stream);
    } catch (const Error& error) {
      throw_unsupported(error.what());
    }
  }

  // Returns the problem that computes only a @ b, as a dense array in the type of the sum.
  static Problem product_of(Problem part, bool in_place) {
    part.c = part.bias = part.scale_a =
        part.scale_b = {GEMM_CORE_DTYPE_NONE, kMaxAlignment, 0, 0, {}};
    part.activation = GEMM_CORE_ACTIVATION_NONE;
    part.c_is_d = part.has_scale_out = part.has_amax = false;
    const int32_t alignment = in_place ? part.d.alignment : kMaxAlignment;
    part.d = {sum_type(part.a.dtype), alignment, part.n, 1, {part.batch_rank * part.m * part.n}};
    return part;
  }

  static Call product_call(const Call& call, void* scratch) {
    Call product{};
    product.a = call.a;
    product.b = call.b;
    product.d = scratch ? scratch : call.d;
    product.alpha = 1;
    product.stream = call.stream;
    return product;
  }

  static bool out_can_hold_product(const Problem& part) {
    const Layout& d = part.d;
    return d.dtype == sum_type(part.a.dtype) && !part.c_is_d &&
           (part.n == 1 || d.column_stride == 1) && (part.m == 1 || d.row_stride == part.n) &&
           (part.batch_count == 1 || d.batch_strides[0] == part.m * part.n);
  }

  // Plans the library calls for one route. Throws if the route cannot compute the problem.
  void prepare(Route route, const Problem& problem, const std::string& kernel, State& state) {
    const int64_t capacity = kScratchBytes / element_size(sum_type(problem.a.dtype));
    const ProblemSplit& parts =
        parts_.emplace(problem, route == kEpilogueFromScratch ? capacity : INT64_MAX);
    check_call_count(parts);
    if (route == kLibraryAlone && problem.a.dtype == GEMM_CORE_INT8) {
      throw_unsupported("the library's integer alpha and beta may be only 0 or 1");
    }
    if (route == kEpilogueInPlace && !out_can_hold_product(parts.shape(false))) {
      throw_unsupported("out cannot hold the product");
    }
    if (route == kLibraryAlone && problem.has_amax)
      throw_unsupported("the library's amax may drop a NaN");
    // ReLU commutes with rounding, so it can follow the library's epilogue.
    has_separate_relu_ = route == kLibraryAlone && problem.activation == GEMM_CORE_RELU;
    if (has_separate_relu_ && problem.has_scale_out)
      throw_unsupported("the library's ReLU may drop a NaN");
    route_ = route;
    only_alpha_ = route == kEpilogueInPlace && !needs_epilogue(problem);
    const bool uses_our_kernel = route != kLibraryAlone || has_separate_relu_;
    if (uses_our_kernel) why_no_epilogue_ = why_no_epilogue();

    uses_state_memory_ = route == kEpilogueFromScratch;
    for (int is_short = 0; is_short <= parts.has_short_part(); ++is_short) {
      Problem part = parts.shape(is_short);
      if (has_separate_relu_) part.activation = GEMM_CORE_ACTIVATION_NONE;
      gemms_[is_short] = std::make_unique<Gemm>(
          route == kLibraryAlone ? part : product_of(part, route == kEpilogueInPlace), kernel,
          state);
      uses_state_memory_ |= gemms_[is_short]->uses_state_memory();
    }
    if (uses_our_kernel && !only_alpha_ && !why_no_epilogue_.empty())
      throw_unsupported(why_no_epilogue_);
  }

  // Throws if the batch would take many small calls. The built-in kernel runs it in one launch.
  static void check_call_count(const ProblemSplit& parts) {
    constexpr int64_t kFewCalls = 32;
    constexpr double kProductsWorthACall = 1 << 22;
    const Problem& part = parts.shape(false);
    const double products = 1.0 * part.batch_count * part.m * part.n * part.k;
    if (parts.count() > kFewCalls && products < kProductsWorthACall) {
      throw_unsupported("the batch would take " + std::to_string(parts.count()) + " small calls");
    }
  }

  // Returns why the epilogue kernel cannot run on this device, or "" if it can.
  std::string why_no_epilogue() const {
    if (!kernels_) return "needs our epilogue kernel, whose plugin did not load";
    try {
      call_plugin(kernels_->check_device, given_.device);
      return "";
    } catch (const Error& error) {
      const std::string reason = std::string("needs our epilogue kernel: ") + error.what();
      if (error.status() != GEMM_CORE_UNSUPPORTED) throw_failure(reason);
      return reason;
    }
  }

  Problem given_;
  const PluginTable* kernels_;
  StreamPool<State>* pool_;
  bool transposes_;
  Route route_;
  bool only_alpha_;         // the epilogue kernel has nothing to do if alpha is 1
  bool has_separate_relu_;  // on kLibraryAlone: the library does all but ReLU
  bool uses_state_memory_;
  std::string why_not_fused_, why_no_epilogue_;
  std::optional<ProblemSplit> parts_;
  std::unique_ptr<Gemm> gemms_[2];  // for a full part and for a short one
};

}  // namespace gemm_core
