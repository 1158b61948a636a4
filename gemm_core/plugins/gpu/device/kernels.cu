// All device code, compiled as HIP or as CUDA. It includes no host-side header, so that a change to
// host code never recompiles it.
#if defined(GEMM_CORE_VENDOR_ROCM)
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#endif

#include "common/elements.hpp"
#include "gpu/device/kernels.hpp"

namespace gemm_core::kernels {
namespace {

constexpr int kTile = 64;   // a block computes kTile x kTile elements of d,
constexpr int kDepth = 16;  // stepping through k by kDepth,
constexpr int kSide = 16;   // with a square of kSide x kSide threads
constexpr int kThreads = kSide * kSide;
constexpr int kPerThread = kTile / kSide;
constexpr int64_t kMaxBlocks = 1 << 20;  // larger problems loop

using Panel = float[kDepth][kTile + 1];  // the padding avoids bank conflicts

GEMM_CORE_INLINE int64_t divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

// The rows of a, or the columns of b, that one tile needs.
struct Strip {
  const void* data;
  gemm_core_dtype dtype;
  int64_t offset, lines, line_stride, depth_stride;
};

__device__ void load_panel(Panel& panel, const Strip& strip, int64_t first_k, int64_t k) {
  const bool k_is_contiguous = strip.depth_stride == 1;  // neighbouring threads read neighbours
  for (int slot = threadIdx.x; slot < kTile * kDepth; slot += kThreads) {
    const int line = k_is_contiguous ? slot / kDepth : slot % kTile;
    const int depth = k_is_contiguous ? slot % kDepth : slot / kTile;
    const int64_t index =
        strip.offset + line * strip.line_stride + (first_k + depth) * strip.depth_stride;
    const bool inside = line < strip.lines && first_k + depth < k;
    panel[depth][line] = inside ? load(strip.data, strip.dtype, index) : 0.0f;
  }
}

__global__ void __launch_bounds__(kThreads) gemm_kernel(const Problem problem, const Call call) {
  __shared__ Panel a_panel, b_panel;
  const int thread_row = threadIdx.x / kSide, thread_column = threadIdx.x % kSide;
  const int64_t tiles_down = divide_up(problem.m, kTile);
  const int64_t tiles_across = divide_up(problem.n, kTile);
  const int64_t tiles = tiles_down * tiles_across;

  for (int64_t tile = blockIdx.x; tile < tiles * problem.batch_count; tile += gridDim.x) {
    const BatchOffsets batch = batch_offsets(problem, tile / tiles);
    const int64_t top = tile % tiles / tiles_across * kTile, left = tile % tiles_across * kTile;
    const Strip a{call.a,          problem.a.dtype,      batch.a + offset_of(problem.a, top, 0),
                  problem.m - top, problem.a.row_stride, problem.a.column_stride};
    const Strip b{
        call.b,           problem.b.dtype,         batch.b + offset_of(problem.b, 0, left),
        problem.n - left, problem.b.column_stride, problem.b.row_stride};

    float sums[kPerThread][kPerThread] = {};
    for (int64_t first_k = 0; first_k < problem.k; first_k += kDepth) {
      load_panel(a_panel, a, first_k, problem.k);
      load_panel(b_panel, b, first_k, problem.k);
      __syncthreads();
      for (int depth = 0; depth < kDepth; ++depth) {
        for (int i = 0; i < kPerThread; ++i) {
          for (int j = 0; j < kPerThread; ++j) {
            sums[i][j] +=
                a_panel[depth][thread_row + i * kSide] * b_panel[depth][thread_column + j * kSide];
          }
        }
      }
      __syncthreads();
    }

    for (int i = 0; i < kPerThread; ++i) {
      for (int j = 0; j < kPerThread; ++j) {
        const int64_t row = top + thread_row + i * kSide, column = left + thread_column + j * kSide;
        if (row < problem.m && column < problem.n) {
          finish(problem, call, batch, row, column, sums[i][j]);
        }
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads)
    epilogue_kernel(const Problem problem, const Call call, const float* product) {
  const int64_t matrix = problem.m * problem.n;
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
       index < matrix * problem.batch_count; index += step) {
    finish(problem, call, batch_offsets(problem, index / matrix), index % matrix / problem.n,
           index % problem.n, product[index]);
  }
}

// Unlike <<<>>>, this returns the status of this very launch, not an error left by earlier code.
template <typename... Arguments>
int launch(void (*kernel)(Arguments...), int64_t blocks, void* stream, Arguments... arguments) {
  void* addresses[] = {&arguments...};
  const dim3 grid(static_cast<unsigned>(blocks < kMaxBlocks ? blocks : kMaxBlocks));
  return GPU(LaunchKernel)(reinterpret_cast<const void*>(kernel), grid, dim3(kThreads), addresses,
                           0, static_cast<GPU(Stream_t)>(stream));
}

}  // namespace

int load_on_current_device() {
  GPU(FuncAttributes) attributes;
  return GPU(FuncGetAttributes)(&attributes, reinterpret_cast<const void*>(gemm_kernel));
}

int launch_gemm(const Problem& problem, const Call& call) {
  const int64_t tiles = divide_up(problem.m, kTile) * divide_up(problem.n, kTile);
  return launch(gemm_kernel, tiles * problem.batch_count, call.stream, problem, call);
}

int launch_epilogue(const Problem& problem, const Call& call, const float* product) {
  const int64_t blocks = divide_up(problem.m * problem.n * problem.batch_count, kThreads);
  return launch(epilogue_kernel, blocks, call.stream, problem, call, product);
}

}  // namespace gemm_core::kernels
