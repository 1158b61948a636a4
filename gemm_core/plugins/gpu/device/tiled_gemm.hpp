// The built-in GEMM kernel. Each block computes one tile of d, for one batch and one part of k.
#pragma once

#include "gpu/device/epilogue.hpp"
#include "gpu/device/panel.hpp"

namespace gemm_core::kernels {

// How the waves divide a tile. They form two rows, and those of a row share either the tile's
// columns or its depth.
enum class WavesShare { kColumns, kDepth };

// The compile-time shape of a tile, and the shared memory that it needs.
template <typename ElementType, int kTileRows, int kTileColumns, int kTileChunks, int kBlockThreads,
          WavesShare kHowWavesShare, int kAsyncStages, int kAsyncBlocks>
struct Tile {
  using Element = ElementType;
  using Sum = SumOf<Element>;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kChunks = kTileChunks;
  static constexpr int kDepth = kChunks * sizeof(Chunk) / sizeof(Element);
  static constexpr int kThreads = kBlockThreads, kWavesDown = 2;
  static constexpr bool kWavesShareDepth = kHowWavesShare == WavesShare::kDepth;
  static constexpr int kStages = kCopiesAsync ? kAsyncStages : 1;
  static constexpr int kResidentBlocks = kCopiesAsync ? kAsyncBlocks : 1;

  // Shared memory holds the FP8 tables, then the stages; at the end, the sums of a row of waves.
  static constexpr int kTableBytes = 2 * sizeof(Float8Table);
  static constexpr int kStageBytes = (kRows + kColumns) * kChunks * sizeof(Chunk);
  static constexpr int kSumPitch = kColumns + kRun;  // the padding avoids bank conflicts
  static constexpr int kSumsPerPart = kRows / kWavesDown * kSumPitch;

  static constexpr int shared_bytes(bool copies_async) {
    const int most_parts = kWavesShareDepth ? kThreads / 32 / kWavesDown : 1;
    const int sums = most_parts * kSumsPerPart * sizeof(Sum);
    const int panels = kTableBytes + (copies_async ? kAsyncStages : 1) * kStageBytes;
    return sums > panels ? sums : panels;
  }
};

struct GemmArguments {
  Problem problem;
  Call call;
  OperandAccess a, b;
  int64_t first_batch;  // a grid has limits, so a problem may take several launches
  uint32_t first_tile, tiles_down, tiles_across;
  bool vectors;
  int64_t part_depth;   // of each part of k
  int64_t part_stride;  // from one part's d to the next
};

// One wave's share of a tile's sums.
template <typename Tile>
class WaveSums {
  using Step = Multiplier<typename Tile::Element>;
  static constexpr int kWavesInRow = Tile::kThreads / Step::kLanes / Tile::kWavesDown;

 public:
  static constexpr int kParts = Tile::kWavesShareDepth ? kWavesInRow : 1;
  static constexpr int kRows = Tile::kRows / Tile::kWavesDown;

  GEMM_CORE_DEVICE int wave_row() const { return wave_ / kWavesInRow; }

  GEMM_CORE_DEVICE void multiply(const char* a_panel, const char* b_panel) {
    const int a_first = first_offset(Step::a_place(lane_), wave_row() * kRows);
    const int b_first = first_offset(Step::b_place(lane_), left());
#pragma unroll Step::kUnroll
    for (int chunk = 0; chunk < kChunks; chunk += Step::kChunks) {
      typename Step::Fragment a[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) a[i] = load(a_panel, a_first, i * Step::kRows, chunk);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const auto b = load(b_panel, b_first, j * Step::kColumns, chunk);
#pragma unroll
        for (int i = 0; i < kDown; ++i) Step::multiply(sums_[i][j], a[i], b);
      }
    }
  }

  // Stores the sums into an array of [kParts, kRows, kSumPitch].
  GEMM_CORE_DEVICE void store(typename Tile::Sum* to) const {
    to += part() * Tile::kSumsPerPart + left();
#pragma unroll
    for (int sum = 0; sum < Step::kSums; ++sum) {
      const Cell cell = Step::cell(lane_, sum);
      auto* const first = to + cell.row * Tile::kSumPitch + cell.column;
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          first[i * Step::kRows * Tile::kSumPitch + j * Step::kColumns] = sums_[i][j][sum];
        }
      }
    }
  }

 private:
  static constexpr int kColumns = Tile::kColumns * kParts / kWavesInRow;
  static constexpr int kChunks = Tile::kChunks / kParts;
  static constexpr int kDown = kRows / Step::kRows, kAcross = kColumns / Step::kColumns;
  static_assert(kRows % Step::kRows == 0 && kColumns % Step::kColumns == 0);
  static_assert(kRows % 8 == 0 && kChunks % Step::kChunks == 0);

  GEMM_CORE_DEVICE int part() const { return wave_ % kParts; }
  GEMM_CORE_DEVICE int left() const { return wave_ % kWavesInRow / kParts * kColumns; }

  GEMM_CORE_DEVICE int first_offset(Place place, int first_line) const {
    return panel_offset<Tile::kChunks>(first_line + place.line, part() * kChunks + place.chunk);
  }

  // Loads the fragment that is `line` and `chunk` beyond `first`. This is panel_offset, in a form
  // whose terms the compiler can fold into constants.
  static GEMM_CORE_DEVICE auto load(const char* panel, int first, int line, int chunk) {
    return Step::load(panel + line * Tile::kChunks * int{sizeof(Chunk)},
                      first ^ (chunk ^ (line & 7)) * int{sizeof(Chunk)});
  }

  const int wave_ = threadIdx.x / Step::kLanes, lane_ = threadIdx.x % Step::kLanes;
  typename Step::Sums sums_[kDown][kAcross] = {};
};

struct Corner {
  int64_t top, left;
};

// Returns the top left corner of this block's tile. Tiles go down bands of a few rows, so that the
// blocks that run together share a and b in L2.
template <typename Tile>
GEMM_CORE_DEVICE Corner corner_of_block(const GemmArguments& arguments) {
  constexpr uint32_t kBand = 8;
  const uint32_t tile = arguments.first_tile + blockIdx.x;
  const uint32_t band_top = tile / arguments.tiles_across / kBand * kBand;
  const uint32_t height = at_most(kBand, arguments.tiles_down - band_top);
  const uint32_t within = tile - band_top * arguments.tiles_across;
  return {int64_t{band_top + within % height} * Tile::kRows,
          int64_t{within / height} * Tile::kColumns};
}

// Returns the window of the first step, and fills the FP8 table, which is ready after the next
// barrier.
template <typename Tile>
GEMM_CORE_DEVICE Window open_window(const void* data, gemm_core_dtype dtype, int64_t batch_offset,
                                    const OperandAccess& operand, int64_t first_line, int lines,
                                    int64_t first_k, Float8Table& table) {
  Window window{static_cast<const char*>(data), lines, 0, nullptr};
  window.origin += first_line * operand.line_stride + first_k * operand.depth_stride;
  if (std::is_same_v<typename Tile::Element, Float16> && is_float8(dtype)) {
#pragma unroll 1
    for (int byte = threadIdx.x; byte < 256; byte += Tile::kThreads) {
      table[byte] = float_to_half(from_float8(dtype, byte));
    }
    window.float8_table = table;
    window.origin += batch_offset;
  } else {
    window.origin += batch_offset * int64_t{sizeof(typename Tile::Element)};
  }
  return window;
}

// Adds up the part of k that begins at `first_k`.
template <typename Tile>
GEMM_CORE_DEVICE void accumulate(const GemmArguments& arguments, Corner corner, int64_t first_k,
                                 char* shared, WaveSums<Tile>& sums) {
  using ALoader = PanelLoader<typename Tile::Element, Tile::kRows, Tile::kChunks, Tile::kThreads>;
  using BLoader =
      PanelLoader<typename Tile::Element, Tile::kColumns, Tile::kChunks, Tile::kThreads>;
  const Problem& problem = arguments.problem;
  const BatchOffsets batch = batch_offsets(problem, arguments.first_batch + blockIdx.y);
  auto* const tables = reinterpret_cast<Float8Table*>(shared);
  Window a = open_window<Tile>(arguments.call.a, problem.a.dtype, batch.a, arguments.a, corner.top,
                               at_most(Tile::kRows, problem.m - corner.top), first_k, tables[0]);
  Window b =
      open_window<Tile>(arguments.call.b, problem.b.dtype, batch.b, arguments.b, corner.left,
                        at_most(Tile::kColumns, problem.n - corner.left), first_k, tables[1]);

  // Loads run kAhead steps before the multiplication, so the first rounds only load.
  constexpr int kAhead = kCopiesAsync ? Tile::kStages - 1 : 1;
  int64_t unread = problem.k - first_k;
  if (unread > arguments.part_depth) unread = arguments.part_depth;
  int lead = kAhead, stage = 0;
  for (; unread > -kAhead * Tile::kDepth; unread -= Tile::kDepth) {
    char* const filling = shared + Tile::kTableBytes + stage * Tile::kStageBytes;
    stage = stage + 1 < Tile::kStages ? stage + 1 : 0;
    const char* const full = shared + Tile::kTableBytes + stage * Tile::kStageBytes;
    a.depth = b.depth = at_most(Tile::kDepth, unread);
    ALoader a_loader;
    BLoader b_loader;

    if constexpr (kCopiesAsync) {
      await_all_copy_groups_but<kAhead - 1>();
      __syncthreads();
      if (unread > 0) {
        a_loader.copy(arguments.a, a, filling);
        b_loader.copy(arguments.b, b, filling + ALoader::kBytes);
      }
      close_copy_group();
    } else if (unread > 0) {
      a_loader.fetch(arguments.a, a);
      b_loader.fetch(arguments.b, b);
    }

    if (lead > 0) {
      --lead;
    } else {
      sums.multiply(full, full + ALoader::kBytes);
    }

    if (!kCopiesAsync && unread > 0) {
      __syncthreads();
      a_loader.store(arguments.a, a, filling);
      b_loader.store(arguments.b, b, filling + ALoader::kBytes);
      __syncthreads();
    }
    a.origin += Tile::kDepth * arguments.a.depth_stride;
    b.origin += Tile::kDepth * arguments.b.depth_stride;
  }
}

// Finishes the rows of one row of waves, from their sums in shared memory.
template <typename Tile, typename Columns>
GEMM_CORE_DEVICE uint32_t finish_rows(const GemmArguments& arguments, const BatchOffsets& batch,
                                      Corner corner, const typename Tile::Sum* staged) {
  constexpr int kWidth = Columns::kWidth;
  using Sums = Vector<typename Tile::Sum, kWidth>;
  constexpr int kAcross = Tile::kColumns / kWidth;
  static_assert(Tile::kThreads % kAcross == 0);
  const Problem& problem = arguments.problem;
  const int column = threadIdx.x % kAcross * kWidth;
  if (corner.left + column >= problem.n) return 0;
  const int rows = at_most(WaveSums<Tile>::kRows, problem.m - corner.top);
  const Columns columns{problem, arguments.call, batch, corner.left + column};
  uint32_t largest = 0;
#pragma unroll 1
  for (int row = threadIdx.x / kAcross; row < rows; row += Tile::kThreads / kAcross) {
    const auto* const first = staged + row * Tile::kSumPitch + column;
    Sums sums = *reinterpret_cast<const Sums*>(first);
#pragma unroll
    for (int part = 1; part < WaveSums<Tile>::kParts; ++part) {
      add_part(sums, *reinterpret_cast<const Sums*>(first + part * Tile::kSumsPerPart));
    }
    largest = max(largest, columns.finish_row(corner.top + row, sums));
  }
  return largest;
}

// Applies the epilogue to a tile. The sums pass through shared memory, which adds up the waves'
// parts of k, makes stores contiguous, and lets the epilogue be one small loop instead of a copy
// for each register.
template <typename Tile>
GEMM_CORE_DEVICE void finish_tile(const GemmArguments& arguments, Corner corner, char* shared,
                                  const WaveSums<Tile>& sums) {
  BatchOffsets batch = batch_offsets(arguments.problem, arguments.first_batch + blockIdx.y);
  batch.d += blockIdx.z * arguments.part_stride;
  auto* const staged = reinterpret_cast<typename Tile::Sum*>(shared);
  using Widest = std::conditional_t<sizeof *staged == 4, CommonColumns<kRun>, AnyColumn>;
  uint32_t largest = 0;
#pragma unroll 1
  for (int wave_row = 0; wave_row < Tile::kWavesDown; ++wave_row, corner.top += sums.kRows) {
    __syncthreads();
    if (sums.wave_row() == wave_row) sums.store(staged);
    __syncthreads();
    largest = max(largest, Widest::kWidth > 1 && arguments.vectors
                               ? finish_rows<Tile, Widest>(arguments, batch, corner, staged)
                               : finish_rows<Tile, AnyColumn>(arguments, batch, corner, staged));
  }
  raise_amax(arguments.call, largest);
}

template <typename Tile>
__global__ void GEMM_CORE_BOUNDS(Tile::kThreads, Tile::kResidentBlocks)
    gemm_kernel(GEMM_CORE_ARGUMENT GemmArguments arguments) {
  alignas(128) extern __shared__ char shared[];
  const Corner corner = corner_of_block<Tile>(arguments);
  WaveSums<Tile> sums;
  accumulate(arguments, corner, blockIdx.z * arguments.part_depth, shared, sums);
  finish_tile(arguments, corner, shared, sums);
}

// The kernel for a problem that needs_int64_sum. A block sums the parts of k one after another,
// each too short to overflow int32.
template <typename Tile>
__global__ void GEMM_CORE_BOUNDS(Tile::kThreads, Tile::kResidentBlocks)
    int64_gemm_kernel(GEMM_CORE_ARGUMENT GemmArguments arguments) {
  alignas(128) extern __shared__ char shared[];
  // A thread owns one column of every kStep-th row.
  constexpr int kStep = Tile::kThreads / Tile::kColumns, kOwned = Tile::kRows / kStep;
  constexpr int kWaveRows = WaveSums<Tile>::kRows;
  static_assert(Tile::kThreads % Tile::kColumns == 0 && kWaveRows % kStep == 0);
  const Problem& problem = arguments.problem;
  const Corner corner = corner_of_block<Tile>(arguments);
  const int first_row = threadIdx.x / Tile::kColumns, column = threadIdx.x % Tile::kColumns;
  auto* const staged = reinterpret_cast<int32_t*>(shared);

  int64_t totals[kOwned] = {};
  for (int64_t first_k = 0; first_k < problem.k; first_k += arguments.part_depth) {
    WaveSums<Tile> sums;
    accumulate(arguments, corner, first_k, shared, sums);
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      if (i * kStep % kWaveRows == 0) {
        __syncthreads();
        if (sums.wave_row() == i * kStep / kWaveRows) sums.store(staged);
        __syncthreads();
      }
      const int32_t* const sum =
          staged + (i * kStep % kWaveRows + first_row) * Tile::kSumPitch + column;
      for (int part = 0; part < sums.kParts; ++part) totals[i] += sum[part * Tile::kSumsPerPart];
    }
    __syncthreads();
  }

  const BatchOffsets batch = batch_offsets(problem, arguments.first_batch + blockIdx.y);
  uint32_t largest = 0;
#pragma unroll 1
  for (int i = 0; i < kOwned; ++i) {
    const int64_t row = corner.top + i * kStep + first_row;
    if (row >= problem.m || corner.left + column >= problem.n) break;
    largest = max(largest, finish(problem, arguments.call, batch, row, corner.left + column,
                                  static_cast<float>(totals[i])));
  }
  raise_amax(arguments.call, largest);
}

}  // namespace gemm_core::kernels
