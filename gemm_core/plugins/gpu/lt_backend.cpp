// The hipblaslt and cublaslt back ends, whose libraries can fuse scales, bias and activation.
#include "common/make_table.hpp"
#include "gpu/library_plan.hpp"
#include "gpu/vendor/lt.hpp"

namespace gemm_core {
namespace {

using MatrixLayout = Owned<LT(MatrixLayout_t), LT(MatrixLayoutDestroy)>;

size_t workspace_bytes() {
  static const size_t kibibytes =
      getenv_number({"CUBLASLT_WORKSPACE_SIZE", "HIPBLASLT_WORKSPACE_SIZE"}, "KiB",
                    vendor::kLtWorkspaceBytes >> 10);
  return kibibytes << 10;
}

LT(Epilogue_t) epilogue(gemm_core_activation activation, bool bias) {
  if (activation == GEMM_CORE_GELU) {
    return bias ? LT_CONSTANT(EPILOGUE_GELU_BIAS) : LT_CONSTANT(EPILOGUE_GELU);
  }
  return bias ? LT_CONSTANT(EPILOGUE_BIAS) : LT_CONSTANT(EPILOGUE_DEFAULT);
}

// Creates the library's descriptor of a matrix. `rows` and `columns` are those after transposition.
void create_layout(MatrixLayout& layout, const LibraryMatrix& matrix, int rows, int columns,
                   int32_t batch_count) {
  if (matrix.transposed) std::swap(rows, columns);
  LT_CALL(MatrixLayoutCreate, layout.receive(), vendor::data_type(matrix.dtype), rows, columns,
          matrix.leading);
  if (batch_count == 1) return;
  LT_CALL(MatrixLayoutSetAttribute, layout.get(), LT_CONSTANT(MATRIX_LAYOUT_BATCH_COUNT),
          &batch_count, sizeof batch_count);
  LT_CALL(MatrixLayoutSetAttribute, layout.get(), LT_CONSTANT(MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
          &matrix.batch_stride, sizeof matrix.batch_stride);
}

// Throws if an FP8 type is not in the GPU's own encoding, OCP or FNUZ.
void require_gpu_encoding(gemm_core_dtype dtype, int device) {
  if (!is_float8(dtype)) return;
  const std::string arch = processor_of(vendor::arch_of(device_properties(device)));
  if (is_fnuz(dtype) != vendor::takes_fnuz(arch)) {
    throw_unsupported(arch + " has no " + (is_fnuz(dtype) ? "FNUZ" : "OCP") + " FP8");
  }
}

// Throws unless the library can fuse the problem's bias, activation and output conversion.
void require_fusable_epilogue(const Problem& problem, const LibraryGemm& gemm) {
  const Layout& bias = problem.bias;
  if ((present(bias) || problem.activation != GEMM_CORE_ACTIVATION_NONE) &&
      problem.a.dtype == GEMM_CORE_FLOAT64) {
    throw_unsupported("the library has no fused epilogue for float64");
  }
  if (present(bias)) {
    if (bias.dtype != vendor::lt_bias_type(gemm))
      throw_unsupported("the library takes another type of bias");
    if (bias.row_stride || bias.batch_strides[0] || (problem.n > 1 && bias.column_stride != 1)) {
      throw_unsupported("bias is not contiguous along the rows of out");
    }
  }
  if (problem.has_scale_out && !is_float8(problem.d.dtype)) {
    throw_unsupported("the library has scale_out only for FP8 results");
  }
  if (is_float8(problem.d.dtype) &&
      !vendor::lt_saturates_fp8(vendor::arch_of(device_properties(problem.device)))) {
    throw_unsupported("the library's FP8 results may differ for NaN and infinity");
  }
  if (is_float8(problem.d.dtype) && present(problem.c))
    throw_unsupported("the library cannot add an FP8 c");
}

// Returns whether the scales are vectors. Throws unless they have a form that the libraries take:
// one scale per tensor, or a vector each for both a and b.
bool has_scale_vectors(const Problem& problem) {
  const Layout &a = problem.scale_a, &b = problem.scale_b;
  if (!present(a) && !present(b)) return false;
  if (!is_float8(problem.a.dtype)) throw_unsupported("the library scales only FP8 inputs");
  if (a.batch_strides[0] || b.batch_strides[0])
    throw_unsupported("the library takes no scales per batch");
  if (a.row_stride == 0 && b.column_stride == 0) return false;
  if (a.row_stride != 1 || b.column_stride != 1 || problem.batch_count > 1) {
    throw_unsupported("the library takes scale vectors only in contiguous pairs, with no batch");
  }
  return true;
}

// One call of hipBLASLt or cuBLASLt. library_plan.hpp describes the interface.
class LtGemm {
 public:
  struct State : LibraryBuffers {
    State() : LibraryBuffers(workspace_bytes()) {
      create_handle(vendor::kIsRocm, [this] { LT_CALL(Create, handle.receive()); });
    }

    Owned<LT(Handle_t), LT(Destroy)> handle;
  };

  static void check_arch(const std::string& arch) {
    if (const auto files = vendor::lt_kernel_files()) files->require(arch);
  }

  static void check_inputs(const Problem& problem) {
    require_gpu_encoding(problem.a.dtype, problem.device);
  }

  // Returns whether a separate epilogue is faster than the fused one. Only a small GEMM gains more
  // from saving a launch than it loses to the slower fused kernel.
  static bool fuses_slowly(const Problem& problem) {
    constexpr double kSmall = 1 << 26;
    return vendor::kLtFloat32BiasIsSlow && problem.a.dtype == GEMM_CORE_FLOAT32 &&
           !problem.allow_tf32 && present(problem.bias) &&
           1.0 * problem.batch_count * problem.m * problem.n * problem.k > kSmall;
  }

  static std::string version(State& state) { return vendor::lt_version_text(state.handle.get()); }

  LtGemm(const Problem& problem, const std::string& kernel, State& state)
      : problem_(problem), sum_(sum_type(problem.a.dtype)), is_tuned_(!kernel.empty()) {
    LibraryGemm gemm(problem);
    require_library_output(problem);
    require_gpu_encoding(problem.d.dtype, problem.device);
    require_fusable_epilogue(problem, gemm);
    vendor::check_lt_limits(problem, gemm);
    gemm.c.dtype = vendor::lt_c_type(gemm);
    d_stands_in_for_c_ = !present(problem.c) && gemm.c.dtype == gemm.d.dtype;
    create_layout(a_, gemm.a, gemm.m, gemm.k, gemm.batch_count);
    create_layout(b_, gemm.b, gemm.k, gemm.n, gemm.batch_count);
    create_layout(c_, gemm.c, gemm.m, gemm.n, gemm.batch_count);
    create_layout(d_, gemm.d, gemm.m, gemm.n, gemm.batch_count);

    // TF32 is allowed, not required: most AMD GPUs have no such kernels.
    std::string failure = choose_algorithm(gemm, problem.allow_tf32, state);
    if (!failure.empty() && problem.allow_tf32) failure = choose_algorithm(gemm, false, state);
    if (!failure.empty()) throw_unsupported(failure);
    if (is_tuned_) choice_ = vendor::kernel_from_id(kernel, query(state));
    handle_ = state.handle.get();
  }

  Strings kernels(State& state) const {
    std::vector<vendor::LtKernel> found(vendor::kMaxLtKernels);
    ask_heuristic(state, found);
    vendor::add_variants(found, query(state));
    Strings ids;
    for (vendor::LtKernel& kernel : found) {
      const std::string id = vendor::kernel_id(kernel.algo);
      if (!contains(ids, id)) ids.push_back(id);
    }
    return ids;
  }

  std::string kernel_name() const { return vendor::kernel_name(handle_, choice_.algo); }

  void run(const Call& call, State& state) {
    const LibraryScalar alpha(call.alpha, sum_), beta(call.beta, sum_);
    const std::lock_guard lock(matmul_mutex_);
    set_pointers(call);
    LT_CALL(Matmul, state.handle.get(), matmul_->get(), &alpha, call.b, a_.get(), call.a, b_.get(),
            &beta, d_stands_in_for_c_ ? call.d : call.c, c_.get(), call.d, d_.get(), &choice_.algo,
            state.workspace(), choice_.workspaceSize ? workspace_bytes() : 0,
            static_cast<vendor::Stream>(call.stream));
  }

  bool uses_state_memory() const {
    return vendor::kLtHandleHasDeviceMemory || choice_.workspaceSize > 0;
  }

  std::string describe() const {
    return (is_tuned_ ? kernel_name() : "the heuristic's first kernel") + ", with " +
           std::to_string(choice_.workspaceSize >> 10) + " of " +
           std::to_string(workspace_bytes() >> 10) + " KiB of workspace";
  }

 private:
  template <typename Value>
  void set(LT(MatmulDescAttributes_t) attribute, Value value) {
    vendor::set_attribute(matmul_->get(), attribute, value);
  }

  void set_pointers(const Call& call) {
    if (call.bias) set(LT_CONSTANT(MATMUL_DESC_BIAS_POINTER), call.bias);
    if (call.scale_b) set(LT_CONSTANT(MATMUL_DESC_A_SCALE_POINTER), call.scale_b);
    if (call.scale_a) set(LT_CONSTANT(MATMUL_DESC_B_SCALE_POINTER), call.scale_a);
    if (call.scale_out) set(LT_CONSTANT(MATMUL_DESC_D_SCALE_POINTER), call.scale_out);
  }

  void describe_matmul(const Problem& problem, const LibraryGemm& gemm, bool tf32, State& state) {
    LT_CALL(MatmulDescCreate, matmul_.emplace().receive(),
            vendor::compute_type(problem.a.dtype, tf32), vendor::data_type(sum_));
    set(LT_CONSTANT(MATMUL_DESC_TRANSA), vendor::operation(gemm.a));
    set(LT_CONSTANT(MATMUL_DESC_TRANSB), vendor::operation(gemm.b));
    set(LT_CONSTANT(MATMUL_DESC_EPILOGUE), epilogue(problem.activation, present(problem.bias)));
    if (present(problem.bias)) {
      set(LT_CONSTANT(MATMUL_DESC_BIAS_DATA_TYPE), vendor::data_type(problem.bias.dtype));
    }
    if (has_scale_vectors(problem)) vendor::use_scale_vectors(matmul_->get());

    // The heuristic looks at which pointers are set and how they are aligned, and reads none.
    const auto like = [&](const Layout& layout) {
      const char* address = static_cast<char*>(state.workspace()) + layout.alignment;
      return present(layout) ? reinterpret_cast<const float*>(address) : nullptr;
    };
    Call call{};
    call.bias = like(problem.bias);
    call.scale_a = like(problem.scale_a);
    call.scale_b = like(problem.scale_b);
    if (problem.has_scale_out) call.scale_out = static_cast<float*>(state.workspace());
    set_pointers(call);
  }

  vendor::LtQuery query(State& state) const {
    return {state.handle.get(), matmul_->get(), a_.get(), b_.get(),
            c_.get(),           d_.get(),       problem_, workspace_bytes()};
  }

  // Fills `kernels` with the heuristic's results, best first, and shrinks it to their number.
  vendor::LtStatus ask_heuristic(State& state, std::vector<vendor::LtKernel>& kernels) const {
    Owned<LT(MatmulPreference_t), LT(MatmulPreferenceDestroy)> preference;
    LT_CALL(MatmulPreferenceCreate, preference.receive());
    const uint64_t workspace = workspace_bytes();
    LT_CALL(MatmulPreferenceSetAttribute, preference.get(),
            LT_CONSTANT(MATMUL_PREF_MAX_WORKSPACE_BYTES), &workspace, sizeof workspace);
    vendor::restrict_search(preference.get(), problem_);

    int found = 0;
    const auto status = LT(MatmulAlgoGetHeuristic)(state.handle.get(), matmul_->get(), a_.get(),
                                                   b_.get(), c_.get(), d_.get(), preference.get(),
                                                   kernels.size(), kernels.data(), &found);
    kernels.resize(status == BLAS_CONSTANT(STATUS_SUCCESS) ? found : 0);
    return status;
  }

  // Sets choice_ to the heuristic's first kernel. Returns "", or why there is none. The libraries
  // report having none with any of several statuses, or as success with no result.
  std::string choose_algorithm(const LibraryGemm& gemm, bool tf32, State& state) {
    describe_matmul(problem_, gemm, tf32, state);
    std::vector<vendor::LtKernel> first(1);
    if (const auto status = ask_heuristic(state, first)) {
      return "the heuristic found no kernel: " + vendor::describe(status);
    }
    if (first.empty()) return "the heuristic found no kernel";
    choice_ = first[0];
    return "";
  }

  Problem problem_;
  gemm_core_dtype sum_;
  bool is_tuned_;
  LT(Handle_t) handle_;     // only to ask for names; handles are never destroyed
  bool d_stands_in_for_c_;  // hipBLASLt wants an address even if beta is 0
  MatrixLayout a_, b_, c_, d_;
  std::mutex matmul_mutex_;  // each run writes its pointers into matmul_
  std::optional<Owned<LT(MatmulDesc_t), LT(MatmulDescDestroy)>> matmul_;
  vendor::LtKernel choice_{};
};

PluginTable make_table_with_version_check() {
  PluginTable table = make_table<LibraryPlan<LtGemm>>();
  table.check_libraries = [](Message* message) {
    return catch_errors(message, vendor::check_lt_version);
  };
  return table;
}

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table_with_version_check();
  return &table;
}
