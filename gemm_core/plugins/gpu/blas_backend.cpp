// The rocblas and cublas back ends. Where the library cannot do the whole job, it writes fp32
// products to a scratch buffer and our epilogue kernel finishes them, so results are rounded once.
#include "common/make_table.hpp"
#include "gpu/devices.hpp"
#include "gpu/resources.hpp"
#include "gpu/vendor/blas.hpp"

namespace gemm_core {
namespace {

constexpr int64_t kScratchElements = int64_t{16} << 20;

struct BlasState {
  explicit BlasState(vendor::Stream stream) {
    // Allocated first: with memory short, this fails cleanly, while rocBLAS may end the process.
    GPU_CALL(Malloc, scratch.receive(), kScratchElements * sizeof(float));
    vendor::create_blas(handle.receive());
    vendor::configure_blas(handle.get(), stream);
  }

  std::mutex mutex;
  DeviceMemory scratch;
  Owned<vendor::BlasHandle, vendor::destroy_blas> handle;
};

template <typename Pointer>
void advance(Pointer*& data, const Layout& layout, int64_t batch, int64_t row) {
  const int64_t elements = batch * layout.batch_strides[0] + row * layout.row_stride;
  data = reinterpret_cast<Pointer*>(reinterpret_cast<intptr_t>(data) +
                                    elements * element_size(layout.dtype));
}

class BlasPlan : public GpuPlan<BlasPlan> {
 public:
  static void check_arch(const std::string& arch) {
    if (const auto files = vendor::blas_kernel_files()) files->require(arch);
  }

  BlasPlan(const Problem& problem, const PluginTable* kernels)
      : problem_(problem), gemm_(library_inputs(problem)) {
    const auto d = library_output(problem, problem.d);
    if (d && !needs_epilogue(problem)) {
      gemm_.d = *d;
      return;
    }
    if (problem.n > kScratchElements) refuse("a row of out exceeds the epilogue's buffer");
    if (!kernels) refuse("needs our epilogue kernel, whose plugin did not load");
    try {
      ask(kernels->check_device, problem.device);
    } catch (const Error& error) {
      throw Error(error.status(), std::string("needs our epilogue kernel: ") + error.what());
    }
    epilogue_ = kernels;
  }

  void run(const Call& call) const {
    const DeviceScope scope(problem_.device);
    const auto state =
        state_of_stream<BlasState>(problem_.device, static_cast<vendor::Stream>(call.stream));
    const std::lock_guard lock(state->mutex);
    if (!epilogue_) {
      vendor::gemm(state->handle.get(), gemm_, call.alpha, call.b, call.a, call.beta, call.d);
      return;
    }
    const int64_t rows = std::min(problem_.m, kScratchElements / problem_.n);
    const int64_t batches = kScratchElements / (rows * problem_.n);
    for (int64_t batch = 0; batch < problem_.batch_count; batch += batches) {
      for (int64_t row = 0; row < problem_.m; row += rows) {
        Problem part = problem_;
        part.m = std::min(rows, problem_.m - row);
        part.batch_count = part.batch_shape[0] = std::min(batches, problem_.batch_count - batch);
        run_part(*state, part, shifted(call, batch, row));
      }
    }
  }

 private:
  Call shifted(Call call, int64_t batch, int64_t row) const {
    advance(call.a, problem_.a, batch, row);
    advance(call.b, problem_.b, batch, 0);
    advance(call.c, problem_.c, batch, row);
    advance(call.bias, problem_.bias, batch, row);
    advance(call.d, problem_.d, batch, row);
    return call;
  }

  void run_part(BlasState& state, const Problem& part, const Call& call) const {
    LibraryGemm gemm = gemm_;
    gemm.n = part.m;
    gemm.batch_count = part.batch_count;
    gemm.d = {GEMM_CORE_FLOAT32, false, gemm.m, part.m * part.n};
    vendor::gemm(state.handle.get(), gemm, 1.0f, call.b, call.a, 0.0f, state.scratch.get());
    ask(epilogue_->run_epilogue, &part, &call, static_cast<const float*>(state.scratch.get()));
  }

  Problem problem_;
  LibraryGemm gemm_;
  const PluginTable* epilogue_ = nullptr;  // null if the library does the whole job
};

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table<gemm_core::BlasPlan>();
  return &table;
}
