// The epilogue and ReLU kernels, which turn sums into d a few neighbouring columns at a time.
// finish() in elements.hpp defines the result; the common cases have a faster form here, with
// vector loads and stores.
#pragma once

#include "gpu/device/kernels.hpp"
#include "gpu/device/target.hpp"

namespace gemm_core::kernels {

constexpr int kRun = 4;
constexpr int kStripRows = 4;
constexpr int kEpilogueThreads = 128;

// Adds a partial sum to the total, where waves or blocks shared k. Integers wrap.
template <typename Sum, int kWidth>
GEMM_CORE_DEVICE void add_part(Vector<Sum, kWidth>& total, const Vector<Sum, kWidth> part) {
  using Wrapping = std::conditional_t<std::is_integral_v<Sum>, uint32_t, Sum>;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) total.at[i] += static_cast<Wrapping>(part.at[i]);
}

GEMM_CORE_DEVICE int at_most(int limit, int64_t value) { return value < limit ? value : limit; }

template <typename To, typename From, int kWidth, typename Convert>
GEMM_CORE_DEVICE Vector<To, kWidth> map_vector(const Vector<From, kWidth> run, Convert convert) {
  Vector<To, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result.at[i] = convert(run.at[i]);
  return result;
}

template <int kWidth>
GEMM_CORE_DEVICE Vector<float, kWidth> load_run(const void* data, gemm_core_dtype dtype,
                                                int64_t index) {
  const auto run_of = [&](auto element) {
    using Element = decltype(element);
    return *reinterpret_cast<const Vector<Element, kWidth>*>(static_cast<const Element*>(data) +
                                                             index);
  };
  if (dtype == GEMM_CORE_FLOAT32) return run_of(float{});
  return map_vector<float>(run_of(uint16_t{}), [&](uint16_t bits) {
    return dtype == GEMM_CORE_FLOAT16 ? half_to_float(bits) : from_bfloat16(bits);
  });
}

template <int kWidth>
GEMM_CORE_DEVICE void store_run(void* data, gemm_core_dtype dtype, int64_t index,
                                const Vector<float, kWidth>& run) {
  const auto store_as = [&](auto convert) {
    using Element = decltype(convert(0.0f));
    *reinterpret_cast<Vector<Element, kWidth>*>(static_cast<Element*>(data) + index) =
        map_vector<Element>(run, convert);
  };
  if (dtype == GEMM_CORE_FLOAT32) {
    store_as([](float x) { return x; });
  } else if (dtype == GEMM_CORE_FLOAT16) {
    store_as([](float x) { return float_to_half(x); });
  } else if (dtype == GEMM_CORE_BFLOAT16) {
    store_as([](float x) { return to_bfloat16(x); });
  } else {
    store_as([&](float x) { return to_float8(dtype, x); });
  }
}

// Computes GELU like activate(), with the GPU's approximate exponential and reciprocal. Each is
// accurate to a few units in the last place.
GEMM_CORE_DEVICE float quick_gelu(float x) {
  constexpr float kLinear = -2.3022082f;  // -2 sqrt(2 / pi) / ln 2
  return x * quick_reciprocal(1 + quick_exp2(x * (kLinear + kLinear * 0.044715f * x * x)));
}

// Applies the epilogue to one column of one batch, for any problem. Here and in CommonColumns,
// finish_row stores one row and returns the bits of its amax.
struct AnyColumn {
  static constexpr int kWidth = 1;

  const Problem& problem;
  const Call& call;
  const BatchOffsets& batch;
  int64_t column;

  template <typename Sum>
  GEMM_CORE_DEVICE uint32_t finish_row(int64_t row, Vector<Sum, 1> sum) const {
    return finish(problem, call, batch, row, column, sum.at[0]);
  }
};

// Applies the epilogue to kColumns neighbouring columns, for the problems that common_width
// accepts. Values that all rows share are loaded once.
template <int kColumns>
class CommonColumns {
 public:
  static constexpr int kWidth = kColumns;

  GEMM_CORE_DEVICE CommonColumns(const Problem& problem, const Call& call,
                                 const BatchOffsets& batch, int64_t column)
      : problem_(problem),
        call_(call),
        first_c_(batch.c + column),
        first_d_(batch.d + column),
        first_scale_a_(batch.scale_a) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      scale_b_.at[i] = 1;
      bias_.at[i] = -0.0f;  // adding it keeps even the sign of a zero
    }
    if (call.scale_out) scale_out_ = *call.scale_out;
    if (present(problem.bias))
      bias_ = load_run<kWidth>(call.bias, problem.bias.dtype, batch.bias + column);
    if (call.scale_b) {
      const int64_t stride = problem.scale_b.column_stride;
      const float* const scales = call.scale_b + batch.scale_b + column * stride;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) scale_b_.at[i] = scales[i * stride];
    }
  }

  template <typename Sum>
  GEMM_CORE_DEVICE uint32_t finish_row(int64_t row, Vector<Sum, kWidth> sums) const {
    float factor = static_cast<float>(call_.alpha);
    if (call_.scale_a) factor *= call_.scale_a[first_scale_a_ + row * problem_.scale_a.row_stride];
    Vector<float, kWidth> run =
        map_vector<float>(sums, [](Sum sum) { return static_cast<float>(sum); });
#pragma unroll
    for (int i = 0; i < kWidth; ++i) run.at[i] *= factor * scale_b_.at[i];
    if (present(problem_.c)) {
      const auto c =
          load_run<kWidth>(call_.c, problem_.c.dtype, first_c_ + row * problem_.c.row_stride);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) run.at[i] += static_cast<float>(call_.beta) * c.at[i];
    }
    add_part(run, bias_);
    if (problem_.activation == GEMM_CORE_GELU) {
      run = map_vector<float>(run, [](float x) { return quick_gelu(x); });
    } else if (problem_.activation == GEMM_CORE_RELU) {
      run = map_vector<float>(run, [](float x) { return activate(GEMM_CORE_RELU, x); });
    }
    store_run(call_.d, problem_.d.dtype, first_d_ + row * problem_.d.row_stride,
              map_vector<float>(run, [&](float x) { return scale_out_ * x; }));

    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) largest = max(largest, magnitude_bits(run.at[i]));
    return largest;
  }

 private:
  const Problem& problem_;
  const Call& call_;
  int64_t first_c_, first_d_, first_scale_a_;
  float scale_out_ = 1;
  Vector<float, kWidth> scale_b_, bias_;
};

// Raises the call's amax to the block's largest magnitude. Every thread of the block must call it.
GEMM_CORE_DEVICE void raise_amax(const Call& call, uint32_t largest) {
  if (!call.amax) return;
  for (int mask = 16; mask > 0; mask /= 2) largest = max(largest, exchange(largest, mask));
  uint32_t* const amax = reinterpret_cast<uint32_t*>(call.amax);
  // It only grows, so a stale value costs no more than a needless atomic.
  if (threadIdx.x % 32 == 0 && largest > *static_cast<volatile uint32_t*>(amax)) {
    atomicMax(amax, largest);
  }
}

struct EpilogueArguments {
  Problem problem;
  Call call;
  const void* product;  // dense [parts, batch_count, m, n]
  int64_t parts;
  int64_t first_strip, strips_down, strips_across;
};

// Adds up the parts of a product, and applies the epilogue. Each thread takes a strip of kStripRows
// x kWidth, and starts all its loads before it uses one.
template <typename Sum, typename Columns>
__global__ void __launch_bounds__(kEpilogueThreads)
    epilogue_kernel(GEMM_CORE_ARGUMENT EpilogueArguments arguments) {
  using Sums = Vector<Sum, Columns::kWidth>;
  const Problem& problem = arguments.problem;
  const int64_t strip = arguments.first_strip + blockIdx.x * kEpilogueThreads + threadIdx.x;
  const int64_t band = strip / arguments.strips_across, across = strip % arguments.strips_across;
  const int64_t matrix = problem.batch_count > 1 ? band / arguments.strips_down : 0;
  const int64_t top = (band - matrix * arguments.strips_down) * kStripRows;
  uint32_t largest = 0;

  if (matrix < problem.batch_count && top < problem.m) {
    const int rows = at_most(kStripRows, problem.m - top);
    const Sums* part = static_cast<const Sums*>(arguments.product) +
                       (matrix * problem.m + top) * arguments.strips_across + across;
    const auto load = [&](int i) { return part[(i < rows ? i : 0) * arguments.strips_across]; };
    Sums sums[kStripRows];
#pragma unroll
    for (int i = 0; i < kStripRows; ++i) sums[i] = load(i);
#pragma unroll 1
    for (int index = 1; index < arguments.parts; ++index) {
      part += problem.batch_count * problem.m * arguments.strips_across;
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) add_part(sums[i], load(i));
    }

    const BatchOffsets batch = batch_offsets(problem, matrix);
    const Columns columns{problem, arguments.call, batch, across * Columns::kWidth};
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      largest = max(largest, columns.finish_row(top + row, sums[0]));
#pragma unroll
      for (int i = 1; i < kStripRows; ++i) sums[i - 1] = sums[i];  // registers can't be indexed
    }
  }
  raise_amax(arguments.call, largest);
}

// The arguments of relu_kernel. Lengths and strides count its vectors. A dense d is one line.
struct ReluArguments {
  void* data;
  int64_t count, line_length, line_stride, lines_in_batch, batch_stride;
  uint64_t lowest;  // the bits of the most negative number. Those above are NaN
};

// Applies ReLU to d in place. It compares bits, which is exact and works for all types of one size.
template <typename Bits, int kWidth>
__global__ void __launch_bounds__(kEpilogueThreads)
    relu_kernel(GEMM_CORE_ARGUMENT ReluArguments arguments) {
  constexpr Bits kNegativeZero = Bits{1} << (8 * sizeof(Bits) - 1);  // or FNUZ's NaN
  const Bits lowest = arguments.lowest;
  for (int64_t index = int64_t{blockIdx.x} * kEpilogueThreads + threadIdx.x;
       index < arguments.count; index += int64_t{gridDim.x} * kEpilogueThreads) {
    int64_t offset = index;
    if (index >= arguments.line_length) {
      const int64_t line = index / arguments.line_length;
      offset = line / arguments.lines_in_batch * arguments.batch_stride +
               line % arguments.lines_in_batch * arguments.line_stride +
               index % arguments.line_length;
    }
    auto& run = static_cast<Vector<Bits, kWidth>*>(arguments.data)[offset];
    run = map_vector<Bits>(run,
                           [&](Bits x) { return x > kNegativeZero && x <= lowest ? Bits{0} : x; });
  }
}

}  // namespace gemm_core::kernels
