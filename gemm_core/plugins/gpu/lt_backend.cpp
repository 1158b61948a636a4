// The hipblaslt and cublaslt back ends: one call, with the epilogue fused.
#include "common/make_table.hpp"
#include "gpu/devices.hpp"
#include "gpu/library_view.hpp"
#include "gpu/resources.hpp"
#include "gpu/vendor/lt.hpp"

namespace gemm_core {
namespace {

using MatrixLayout = Owned<LT(MatrixLayout_t), LT(MatrixLayoutDestroy)>;

struct LtState {
  explicit LtState(vendor::Stream) {
    // hipblasLtCreate exits if it cannot allocate. The workspace is larger than what it needs, so
    // allocating twice proves first that there is room.
    GPU_CALL(Malloc, workspace.receive(), vendor::kLtWorkspaceBytes);
    if (vendor::kIsRocm) GPU_CALL(Malloc, DeviceMemory().receive(), vendor::kLtWorkspaceBytes);
    LT_CALL(Create, handle.receive());
  }

  std::mutex mutex;
  DeviceMemory workspace;
  Owned<LT(Handle_t), LT(Destroy)> handle;
};

auto data_type(const LibraryMatrix& matrix) {
  return matrix.pick(GPU_CONSTANT(R_32F), GPU_CONSTANT(R_16F), GPU_CONSTANT(R_16BF));
}

auto operation(const LibraryMatrix& matrix) {
  return matrix.transposed ? BLAS_CONSTANT(OP_T) : BLAS_CONSTANT(OP_N);
}

LT(Epilogue_t) epilogue(gemm_core_activation activation, bool bias) {
  switch (activation) {
    case GEMM_CORE_RELU:
      return bias ? LT_CONSTANT(EPILOGUE_RELU_BIAS) : LT_CONSTANT(EPILOGUE_RELU);
    case GEMM_CORE_GELU:
      return bias ? LT_CONSTANT(EPILOGUE_GELU_BIAS) : LT_CONSTANT(EPILOGUE_GELU);
    default:
      return bias ? LT_CONSTANT(EPILOGUE_BIAS) : LT_CONSTANT(EPILOGUE_DEFAULT);
  }
}

// `rows` and `columns` are those after the transposition.
void create_layout(MatrixLayout& layout, const LibraryMatrix& matrix, int rows, int columns,
                   int32_t batch_count) {
  if (matrix.transposed) std::swap(rows, columns);
  LT_CALL(MatrixLayoutCreate, layout.receive(), data_type(matrix), rows, columns, matrix.leading);
  if (batch_count == 1) return;
  LT_CALL(MatrixLayoutSetAttribute, layout.get(), LT_CONSTANT(MATRIX_LAYOUT_BATCH_COUNT),
          &batch_count, sizeof batch_count);
  LT_CALL(MatrixLayoutSetAttribute, layout.get(), LT_CONSTANT(MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
          &matrix.batch_stride, sizeof matrix.batch_stride);
}

void require_fusable_bias(const Problem& problem) {
  const Layout& bias = problem.bias;
  if (bias.dtype != problem.d.dtype) refuse("bias and out differ in type");
  if (bias.row_stride != 0 || (problem.n > 1 && bias.column_stride != 1)) {
    refuse("bias is not contiguous along the columns of b");
  }
}

class LtPlan : public GpuPlan<LtPlan> {
 public:
  static void check_arch(const std::string& arch) {
    if (const auto files = vendor::lt_kernel_files()) files->require(arch);
  }

  LtPlan(const Problem& problem, const PluginTable*)
      : device_(problem.device), has_bias_(problem.bias.dtype != GEMM_CORE_DTYPE_NONE) {
    const LibraryGemm gemm = library_inputs(problem);
    const auto d = library_output(problem, problem.d);
    if (!d) refuse("out must be row-major, and float32 or of the inputs' type");
    const auto c = problem.c.dtype == GEMM_CORE_DTYPE_NONE ? d : library_output(problem, problem.c);
    if (!c || c->dtype != d->dtype) refuse("c must be a row-major matrix of out's type");
    if (has_bias_) require_fusable_bias(problem);

    const DeviceScope scope(device_);
    const auto state = state_of_stream<LtState>(device_, nullptr);
    create_layout(a_, gemm.a, gemm.m, gemm.k, gemm.batch_count);
    create_layout(b_, gemm.b, gemm.k, gemm.n, gemm.batch_count);
    create_layout(c_, *c, gemm.m, gemm.n, gemm.batch_count);
    create_layout(d_, *d, gemm.m, gemm.n, gemm.batch_count);
    LT_CALL(MatmulDescCreate, matmul_.receive(), BLAS_CONSTANT(COMPUTE_32F), GPU_CONSTANT(R_32F));
    set(LT_CONSTANT(MATMUL_DESC_TRANSA), operation(gemm.a));
    set(LT_CONSTANT(MATMUL_DESC_TRANSB), operation(gemm.b));
    set(LT_CONSTANT(MATMUL_DESC_EPILOGUE), epilogue(problem.activation, has_bias_));
    if (has_bias_) {
      set(LT_CONSTANT(MATMUL_DESC_BIAS_DATA_TYPE), data_type(*d));
      // The heuristic looks at this address, so it gets one that is aligned like the real one.
      set(LT_CONSTANT(MATMUL_DESC_BIAS_POINTER),
          static_cast<char*>(state->workspace.get()) + problem.bias.alignment);
    }
    choose_algorithm(*state, problem);
  }

  void run(const Call& call) {
    const DeviceScope scope(device_);
    const auto stream = static_cast<vendor::Stream>(call.stream);
    const auto state = state_of_stream<LtState>(device_, stream);
    const std::scoped_lock lock(state->mutex, matmul_mutex_);
    if (has_bias_) set(LT_CONSTANT(MATMUL_DESC_BIAS_POINTER), call.bias);
    const float alpha = call.alpha, beta = call.beta;
    LT_CALL(Matmul, state->handle.get(), matmul_.get(), &alpha, call.b, a_.get(), call.a, b_.get(),
            &beta, call.c ? call.c : call.d, c_.get(), call.d, d_.get(), &choice_.algo,
            state->workspace.get(), vendor::kLtWorkspaceBytes, stream);
  }

 private:
  template <typename Value>
  void set(LT(MatmulDescAttributes_t) attribute, Value value) {
    LT_CALL(MatmulDescSetAttribute, matmul_.get(), attribute, &value, sizeof value);
  }

  void choose_algorithm(LtState& state, const Problem& problem) {
    Owned<LT(MatmulPreference_t), LT(MatmulPreferenceDestroy)> preference;
    LT_CALL(MatmulPreferenceCreate, preference.receive());
    const uint64_t workspace = vendor::kLtWorkspaceBytes;
    LT_CALL(MatmulPreferenceSetAttribute, preference.get(),
            LT_CONSTANT(MATMUL_PREF_MAX_WORKSPACE_BYTES), &workspace, sizeof workspace);
    vendor::restrict_search(preference.get(), problem);

    // "No kernel" comes as any of several statuses, or as success with no result.
    int found = 0;
    const std::lock_guard lock(state.mutex);
    const auto status =
        LT(MatmulAlgoGetHeuristic)(state.handle.get(), matmul_.get(), a_.get(), b_.get(), c_.get(),
                                   d_.get(), preference.get(), 1, &choice_, &found);
    if (status != BLAS_CONSTANT(STATUS_SUCCESS)) {
      refuse("the heuristic found no kernel: " + vendor::describe(status));
    }
    if (found == 0) refuse("the heuristic found no kernel");
  }

  int device_;
  bool has_bias_;
  MatrixLayout a_, b_, c_, d_;
  std::mutex matmul_mutex_;  // each run writes its bias pointer into matmul_
  Owned<LT(MatmulDesc_t), LT(MatmulDescDestroy)> matmul_;
  LT(MatmulHeuristicResult_t) choice_ {};
};

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table<gemm_core::LtPlan>();
  return &table;
}
