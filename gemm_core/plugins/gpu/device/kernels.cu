// Instantiates and launches the built-in kernels. This is the only translation unit with device
// code, compiled as HIP or as CUDA. It includes no host-side header, so a change to host code never
// recompiles it.
#include "gpu/device/kernels.hpp"

#include <initializer_list>

#include "gpu/device/tiled_gemm.hpp"

namespace gemm_core::kernels {
namespace {

template <typename Element>
constexpr auto large_tile() {
  constexpr auto kShare = WavesShare::kColumns;
  if constexpr (sizeof(Element) == 8) {
    return Tile<Element, 64, 64, 8, kIsRocm ? 256 : 128, kShare, 2, 3>{};
  } else if constexpr (kIsRocm) {
    return Tile<Element, 128, 128, 8, 256, kShare, 1, 1>{};
  } else if constexpr (sizeof(Element) == 4) {
    return Tile<Element, 96, 128, 8, 128, kShare, 3, 2>{};
  } else {
    return Tile<Element, sizeof(Element) == 2 ? 96 : 64, 128, 8, 128, kShare, 2, 3>{};
  }
}

// Every tile fits 99 KiB of shared memory with all its stages, and 64 KiB with one.
template <typename Element>
using LargeTile = decltype(large_tile<Element>());
template <typename Element>
using ThinTile = Tile<Element, 32, 32, 32, 256, WavesShare::kDepth, 3, 2>;

// Calls `visit` with the Tile for this kind and type.
template <typename Visit>
auto with_tile(TileKind kind, gemm_core_dtype input, Visit visit) {
  const auto with_element = [&](auto element) {
    using Element = decltype(element);
    return kind == TileKind::kThin ? visit(ThinTile<Element>{}) : visit(LargeTile<Element>{});
  };
  if (input == GEMM_CORE_FLOAT64) return with_element(double{});
  if (input == GEMM_CORE_FLOAT32) return with_element(float{});
  if (input == GEMM_CORE_BFLOAT16) return with_element(BFloat16{});
  if (input == GEMM_CORE_INT8) return with_element(int8_t{});
  return with_element(Float16{});  // FP8 too
}

template <typename Tile>
int prepare_tile(void (*entry)(GemmArguments), Kernel* kernel) {
  const void* const function = reinterpret_cast<const void*>(entry);
  GPU(FuncAttributes) attributes;
  if (const int status = GPU(FuncGetAttributes)(&attributes, function)) return status;
  const int shared_bytes = Tile::shared_bytes(copies_async(attributes));
  if (const int status = allow_shared_bytes(function, shared_bytes)) return status;
  *kernel = {function, Tile::kRows, Tile::kColumns, Tile::kDepth, Tile::kThreads, shared_bytes, 0};
  return GPU(OccupancyMaxActiveBlocksPerMultiprocessor)(&kernel->resident_blocks, function,
                                                        Tile::kThreads, shared_bytes);
}

// Returns the epilogue kernel for a type of sum. `width` is the result of common_width.
const void* epilogue_function(gemm_core_dtype sum, int width) {
  auto* function = epilogue_kernel<double, AnyColumn>;
  if (sum == GEMM_CORE_INT32) {
    function = width == kRun ? epilogue_kernel<int32_t, CommonColumns<kRun>>
                             : epilogue_kernel<int32_t, AnyColumn>;
  } else if (sum == GEMM_CORE_FLOAT32) {
    function = width == kRun ? epilogue_kernel<float, CommonColumns<kRun>>
               : width == 1  ? epilogue_kernel<float, CommonColumns<1>>
                             : epilogue_kernel<float, AnyColumn>;
  }
  return reinterpret_cast<const void*>(function);
}

// Returns whether every row or column of every batch starts on a multiple of `count` elements.
// `count` is a power of two.
bool lines_are_aligned(const Problem& problem, const Layout& layout, const void* data,
                       int64_t line_stride, int64_t count) {
  int64_t strides = line_stride;
  for (int axis = 0; axis < problem.batch_rank; ++axis) strides |= layout.batch_strides[axis];
  const int64_t size = element_size(layout.dtype);
  return ((strides * size | reinterpret_cast<intptr_t>(data)) & (count * size - 1)) == 0;
}

// Returns the byte strides of a or b, and the fastest way to load it.
OperandAccess operand_of(const Problem& problem, const Layout& layout, const void* data,
                         int64_t lines, int64_t line_stride, int64_t depth_stride) {
  const int64_t size = element_size(layout.dtype);
  const bool float8 = is_float8(layout.dtype);
  const auto aligned = [&](int64_t stride, int64_t count) {
    return lines_are_aligned(problem, layout, data, stride, count);
  };
  LoadMode access = LoadMode::kElements;
  if (depth_stride == 1 && aligned(line_stride, sizeof(Chunk) / (float8 ? 2 : size))) {
    access = float8 ? LoadMode::kFloat8Chunks : LoadMode::kChunks;
  } else if (size < 4 && !float8 && line_stride == 1 && lines % (4 / size) == 0 &&
             aligned(depth_stride, 4 / size)) {
    access = LoadMode::kWords;
  }
  return {line_stride * size, depth_stride * size, access};
}

// Returns the widest CommonColumns that fits the problem: kRun, 1, or 0 if none does.
int common_width(const Problem& problem, const Call& call) {
  const auto fits = [&](const Layout& layout, const void* data, int width) {
    return !present(layout) || (layout.column_stride == 1 &&
                                lines_are_aligned(problem, layout, data, layout.row_stride, width));
  };
  if (problem.d.dtype == GEMM_CORE_INT32 || problem.d.dtype == GEMM_CORE_FLOAT64 ||
      is_float8(problem.c.dtype) || is_float8(problem.bias.dtype) || problem.bias.row_stride != 0) {
    return 0;
  }
  for (const int width : {kRun, 1}) {
    if (problem.n % width == 0 && fits(problem.c, call.c, width) &&
        fits(problem.bias, call.bias, width) && fits(problem.d, call.d, width)) {
      return width;
    }
  }
  return 0;
}

// Launches a kernel. Unlike <<<>>>, it returns this launch's own status, never an earlier error.
int launch(const void* function, dim3 grid, int threads, int shared_bytes, void* arguments,
           void* stream) {
  return GPU(LaunchKernel)(function, grid, dim3(threads), &arguments, shared_bytes,
                           static_cast<GPU(Stream_t)>(stream));
}

// CUDA limits a grid's height, and HIP its number of threads.
constexpr int64_t kMaxHeight = 65535, kMaxBlocks = 1 << 20;

unsigned smaller(int64_t a, int64_t b) { return static_cast<unsigned>(a < b ? a : b); }

int launch_tiles(const Kernel& kernel, const Problem& problem, const Call& call, int parts) {
  GemmArguments arguments{};
  arguments.problem = problem;
  arguments.call = call;
  arguments.a = operand_of(problem, problem.a, call.a, problem.m, problem.a.row_stride,
                           problem.a.column_stride);
  arguments.b = operand_of(problem, problem.b, call.b, problem.n, problem.b.column_stride,
                           problem.b.row_stride);
  arguments.tiles_down = divide_up(problem.m, kernel.rows);
  arguments.tiles_across = divide_up(problem.n, kernel.columns);
  arguments.part_depth = divide_up(divide_up(problem.k, kernel.depth), parts) * kernel.depth;
  if (needs_int64_sum(problem)) arguments.part_depth = kInt32OverflowDepth / 2;
  arguments.part_stride = problem.batch_count * problem.m * problem.n;
  arguments.vectors = common_width(problem, call) == kRun;

  const int64_t tiles = int64_t{arguments.tiles_down} * arguments.tiles_across;
  const int64_t width = smaller(tiles, kMaxBlocks),
                height = smaller(kMaxBlocks / width, kMaxHeight);
  for (int64_t batch = 0; batch < problem.batch_count; batch += height) {
    for (int64_t first = 0; first < tiles; first += width) {
      arguments.first_batch = batch;
      arguments.first_tile = first;
      const dim3 grid(smaller(width, tiles - first), smaller(height, problem.batch_count - batch),
                      parts);
      const int status = launch(kernel.function, grid, kernel.threads, kernel.shared_bytes,
                                &arguments, call.stream);
      if (status) return status;
    }
  }
  return 0;
}

int launch_finish(const Problem& problem, const Call& call, const void* product, int parts) {
  int width = common_width(problem, call);
  if (width == kRun && reinterpret_cast<uintptr_t>(product) % sizeof(Vector<float, kRun>))
    width = 1;
  const void* const function = epilogue_function(sum_type(problem.a.dtype), width);
  EpilogueArguments arguments{problem,
                              call,
                              product,
                              parts,
                              0,
                              divide_up(problem.m, kStripRows),
                              problem.n / (width == kRun ? kRun : 1)};
  const int64_t blocks = divide_up(
      problem.batch_count * arguments.strips_down * arguments.strips_across, kEpilogueThreads);
  for (int64_t first = 0; first < blocks; first += kMaxBlocks) {
    arguments.first_strip = first * kEpilogueThreads;
    const int status = launch(function, smaller(kMaxBlocks, blocks - first), kEpilogueThreads, 0,
                              &arguments, call.stream);
    if (status) return status;
  }
  return 0;
}

template <typename Bits>
int launch_relu_on(const Problem& problem, const Call& call, uint64_t lowest) {
  constexpr int kWide = sizeof(Chunk) / sizeof(Bits);
  const Layout& d = problem.d;
  const int64_t count = problem.batch_count * problem.m * problem.n;
  const bool is_dense = (problem.m == 1 || d.row_stride == problem.n) &&
                        (problem.batch_count == 1 || d.batch_strides[0] == problem.m * problem.n);
  const int64_t length = is_dense ? count : problem.n;
  const bool is_wide = length % kWide == 0 &&
                       lines_are_aligned(problem, d, call.d, is_dense ? 0 : d.row_stride, kWide);
  const int width = is_wide ? kWide : 1;
  ReluArguments arguments{call.d,         count / width,
                          length / width, d.row_stride / width,
                          problem.m,      d.batch_strides[0] / width,
                          lowest};
  auto* const function = is_wide ? relu_kernel<Bits, kWide> : relu_kernel<Bits, 1>;
  return launch(reinterpret_cast<const void*>(function),
                smaller(kMaxBlocks, divide_up(arguments.count, kEpilogueThreads)), kEpilogueThreads,
                0, &arguments, call.stream);
}

// Returns the problem that computes only a @ b, into a dense array of sums.
Problem bare_product(const Problem& problem) {
  Problem bare = problem;
  bare.c = bare.bias = bare.scale_a = bare.scale_b = Layout{};
  bare.activation = GEMM_CORE_ACTIVATION_NONE;
  bare.d = {sum_type(problem.a.dtype), kMaxAlignment, problem.n, 1, {}};
  int64_t stride = problem.m * problem.n;
  for (int64_t axis = problem.batch_rank - 1; axis >= 0; --axis) {
    bare.d.batch_strides[axis] = stride;
    stride *= problem.batch_shape[axis];
  }
  return bare;
}

}  // namespace

int load_on_current_device() {
  GPU(FuncAttributes) attributes;
  return GPU(FuncGetAttributes)(&attributes, epilogue_function(GEMM_CORE_FLOAT32, kRun));
}

int prepare(TileKind kind, gemm_core_dtype input, Kernel* kernel) {
  return with_tile(kind, input, [&](auto tile) {
    return prepare_tile<decltype(tile)>(gemm_kernel<decltype(tile)>, kernel);
  });
}

int prepare_int64(Kernel* kernel) {
  return prepare_tile<ThinTile<int8_t>>(int64_gemm_kernel<ThinTile<int8_t>>, kernel);
}

int launch_gemm(const Kernel& kernel, const Problem& problem, const Call& call) {
  return launch_tiles(kernel, problem, call, 1);
}

int launch_split_gemm(const Kernel& kernel, const Problem& problem, const Call& call, int parts,
                      void* scratch) {
  Call bare{};
  bare.a = call.a;
  bare.b = call.b;
  bare.d = scratch;
  bare.alpha = 1;
  bare.stream = call.stream;
  if (const int status = launch_tiles(kernel, bare_product(problem), bare, parts)) return status;
  return launch_finish(problem, call, scratch, parts);
}

int launch_epilogue(const Problem& problem, const Call& call, const void* product) {
  return launch_finish(problem, call, product, 1);
}

int launch_relu(const Problem& problem, const Call& call) {
  const gemm_core_dtype dtype = problem.d.dtype;
  if (dtype == GEMM_CORE_FLOAT64) return launch_relu_on<uint64_t>(problem, call, 0xfffull << 52);
  if (dtype == GEMM_CORE_FLOAT32) return launch_relu_on<uint32_t>(problem, call, 0xff800000);
  if (dtype == GEMM_CORE_FLOAT16) return launch_relu_on<uint16_t>(problem, call, 0xfc00);
  if (dtype == GEMM_CORE_BFLOAT16) return launch_relu_on<uint16_t>(problem, call, 0xff80);
  // It has been saturated, and so holds no infinity.
  return launch_relu_on<uint8_t>(problem, call, 0x80 | float8_format(dtype).largest);
}

}  // namespace gemm_core::kernels
