// The rocblas and cublas back ends. These libraries compute only d = alpha * a @ b + beta * d.
#include "common/make_table.hpp"
#include "gpu/library_plan.hpp"
#include "gpu/vendor/blas.hpp"

namespace gemm_core {
namespace {

// The workspace given to each handle, so that the library allocates nothing during a graph capture.
constexpr size_t kWorkspaceBytes = size_t{32} << 20;

// One call of rocBLAS or cuBLAS. library_plan.hpp describes the interface.
class BlasGemm {
 public:
  class State : public LibraryBuffers {
   public:
    State() : LibraryBuffers(kWorkspaceBytes) {
      create_handle(vendor::blas_links_hipblaslt(), [this] {
        vendor::create_blas(handle_.receive(), workspace(), kWorkspaceBytes);
      });
    }

    vendor::BlasHandle handle() const { return handle_.get(); }

    vendor::BlasHandle handle_on(vendor::Stream stream) {
      if (stream != stream_)
        vendor::set_stream(handle_.get(), stream, workspace(), kWorkspaceBytes);
      stream_ = stream;
      return handle_.get();
    }

   private:
    Owned<vendor::BlasHandle, vendor::destroy_blas> handle_;
    vendor::Stream stream_ = nullptr;
  };

  static void check_arch(const std::string& arch) {
    if (const auto files = vendor::blas_kernel_files()) files->require(arch);
  }

  static void check_inputs(const Problem& problem) {
    if (is_float8(problem.a.dtype)) throw_unsupported("the library has no FP8");
  }

  static bool fuses_slowly(const Problem&) { return false; }

  static std::string version(State& state) { return vendor::blas_version_text(state.handle()); }

  BlasGemm(const Problem& problem, const std::string& kernel, State& state)
      : gemm_(problem), tf32_(problem.allow_tf32) {
    if (needs_epilogue(problem)) throw_unsupported("the library has no fused epilogue");
    require_library_output(problem);
    vendor::check_blas_limits(gemm_);
    if (kernel.empty()) return;
    solution_ = solution_with("kernel=" + kernel).number("kernel", INT32_MIN, INT32_MAX);
    vendor::check_solution(state.handle(), gemm_, tf32_, solution_, state.workspace());
  }

  void run(const Call& call, State& state) const {
    const gemm_core_dtype sum = sum_type(gemm_.a.dtype);
    const LibraryScalar alpha(call.alpha, sum), beta(call.beta, sum);
    vendor::gemm(state.handle_on(static_cast<vendor::Stream>(call.stream)), gemm_, tf32_, solution_,
                 &alpha, call.b, call.a, &beta, call.d);
  }

  Strings kernels(State& state) const {
    Strings found;
    for (const int index :
         vendor::list_solutions(state.handle(), gemm_, tf32_, state.workspace())) {
      found.push_back(std::to_string(index));
    }
    return found;
  }

  // Returns the solution's number as a name, because neither library reports kernel names.
  std::string kernel_name() const {
    return solution_ ? "solution " + std::to_string(solution_) : "the library's choice";
  }

  bool uses_state_memory() const { return true; }
  std::string describe() const { return "a plain GEMM"; }

 private:
  LibraryGemm gemm_;
  bool tf32_;
  int32_t solution_ = 0;
};

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table<gemm_core::LibraryPlan<gemm_core::BlasGemm>>();
  return &table;
}
