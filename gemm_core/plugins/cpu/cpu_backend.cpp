// The cpu back end: a float32 or float64 BLAS, with type conversion before it and the epilogue
// after it. Operands that the BLAS cannot use in place are converted in blocks, which bounds the
// memory.
#include <cpuid.h>
#include <dlfcn.h>

#include "common/make_table.hpp"
#include "common/transposed.hpp"
#include "cpu/blocks.hpp"
#include "cpu/epilogue.hpp"

namespace gemm_core::cpu {
namespace {

struct BlockSizes {
  int64_t m, n, k;
};

// The depth keeps int8 exact: float32 holds integers up to 2^24, and so any sum of 1024 products.
constexpr BlockSizes kLargeBlocks{2048, 2048, 1024};
// A thin product uses each converted element only a few times, so its blocks should stay in the
// cache, unless there are enough cores to convert large blocks faster.
constexpr BlockSizes kThinBlocks{128, 128, 1024}, kThinBlocksOfRows{1024, 1024, 128};
constexpr int64_t kThin = 64;

// Returns whether to compute the transposed problem. The BLAS and the epilogue both work along
// rows, so the rows of d should be long and contiguous.
bool is_better_transposed(const Problem& problem) {
  return problem.m > 1 &&
         (problem.n == 1 || std::abs(problem.d.row_stride) < std::abs(problem.d.column_stride));
}

// Returns the processor's brand name, which a tuning entry records.
inline std::string processor_text() {
  constexpr unsigned kFirstBrandLeaf = 0x80000002;
  unsigned brand[13] = {};
  for (unsigned leaf = 0; leaf < 3; ++leaf) {
    unsigned* words = brand + 4 * leaf;
    __get_cpuid(kFirstBrandLeaf + leaf, words, words + 1, words + 2, words + 3);
  }
  return join(split(reinterpret_cast<const char*>(brand), ' '), " ") + " (x86_64)";
}

// Returns the BLAS's name and version, which a tuning entry records. OpenBLAS reports its version;
// any other BLAS has it in its file name.
inline std::string blas_text() {
  Dl_info location;
  if (!dladdr(reinterpret_cast<void*>(GEMM_CORE_CBLAS(sgemm)), &location)) return "BLAS";
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(location.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  for (const char* name : {"scipy_openblas_get_config", "openblas_get_config"}) {
    void* const function = library ? dlsym(library.get(), name) : nullptr;
    if (!function) continue;
    Strings words = split(reinterpret_cast<const char* (*)()>(function)(), ' ');
    words.resize(2);
    return join(words, " ");
  }
  return file_name_of(real_path(location.dli_fname));
}

// The cpu back end's plan for one problem. make_table.hpp describes the interface.
class CpuPlan {
 public:
  static void check_arch(const char*) { throw_unsupported("has no GPU kernels"); }
  static void check_device(int) {}
  static void list_devices(gemm_core_device_visitor visit, void* context) {
    const gemm_core_device_info host{sizeof host, GEMM_CORE_HOST, 0, "CPU", "x86_64"};
    visit(context, &host);
  }

  static TuningEnvironment environment_of(int, void*) { return {processor_text(), blas_text()}; }

  static Strings solutions(const Problem& problem, const PluginTable*, void*) {
    Strings found, kernels{CpuPlan(problem, {}, nullptr, nullptr).kernel_name()};
    for (const int depth : {1024, 256, 128}) {
      for (const int side : {2048, 512, 128}) {
        for (const int swap : {0, 1}) {
          const std::string settings = "swap=" + std::to_string(swap) +
                                       " side=" + std::to_string(side) +
                                       " depth=" + std::to_string(depth);
          const CpuPlan plan(problem, solution_with(settings), nullptr, nullptr);
          if (contains(kernels, plan.kernel_name())) continue;
          kernels.push_back(plan.kernel_name());
          found.push_back(settings);
        }
      }
    }
    return found;
  }

  CpuPlan(const Problem& given, const Solution& solution, const PluginTable*, void*,
          bool blas_may_scale = true)
      : swapped_(solution.has("swap") ? solution.number("swap", 0, 1)
                                      : is_better_transposed(given)),
        problem_(swapped_ ? transposed(given) : given) {
    solution.allow_only({"swap", "side", "depth"});
    const int64_t m = problem_.m, n = problem_.n, k = problem_.k;
    const gemm_core_dtype real = is_double() ? GEMM_CORE_FLOAT64 : GEMM_CORE_FLOAT32;
    const auto view_of = [&](const Layout& layout, int64_t rows, int64_t columns) {
      return layout.dtype == real ? blas_view(layout, rows, columns) : std::nullopt;
    };
    a_ = view_of(problem_.a, m, k);
    b_ = view_of(problem_.b, k, n);
    d_ = view_of(problem_.d, m, n);
    if (is_integer() || k == 0 || (d_ && d_->transposed)) d_.reset();
    blas_does_all_ = blas_may_scale && d_ && !needs_epilogue(problem_);
    if (problem_.c_is_d && !blas_does_all_) d_.reset();  // the epilogue still has to read it

    BlockSizes limit = largest_blocks();
    if (solution.has("side")) limit.m = limit.n = solution.number("side", 16, kLargeBlocks.m);
    if (solution.has("depth")) limit.k = solution.number("depth", 16, kLargeBlocks.k);
    if (needs_int64_sum(problem_)) limit.m = std::min(limit.m, kLargeBlocks.m / 2);  // for memory
    block_ = {even_block_size(m, limit.m), even_block_size(n, limit.n),
              even_block_size(k, limit.k)};
  }

  std::string describe() const {
    return std::string(is_double() ? "float64" : "float32") + " BLAS" +
           (a_ && b_ ? "" : " on copied blocks") + (blas_does_all_ ? "" : ", then our epilogue");
  }

  std::string kernel_name() const {
    return std::string("BLAS on ") + (swapped_ ? "transposed " : "") + "blocks of " +
           std::to_string(block_.m) + " x " + std::to_string(block_.n) + " x " +
           std::to_string(block_.k);
  }

  void run(const Call& given) const {
    const Call call = swapped_ ? transposed(given) : given;
    if (blas_does_all_ && blas_would_skip_a_term(problem_, call)) {
      return CpuPlan(problem_, solution_with("swap=0"), nullptr, nullptr, false).run(call);
    }
    const uint32_t amax = is_empty(problem_) ? 0 : compute(call);
    if (call.amax) *call.amax = bit_cast<float>(amax);
  }

 private:
  BlockSizes largest_blocks() const {
    if (a_ && b_ && d_) return {INT_MAX, INT_MAX, INT_MAX};
    if (a_ && b_) return {kLargeBlocks.m, kLargeBlocks.n, INT_MAX};
    if (std::min(problem_.m, problem_.n) > kThin || usable_threads() > 2) return kLargeBlocks;
    const int64_t step_in_k =
        problem_.m < problem_.n ? problem_.b.row_stride : problem_.a.column_stride;
    return step_in_k == 1 ? kThinBlocks : kThinBlocksOfRows;
  }

  // Returns the block size that cuts `length` into the fewest nearly equal parts of at most
  // `limit`. `limit` is a multiple of 16, or INT_MAX.
  static int64_t even_block_size(int64_t length, int64_t limit) {
    if (length <= limit) return length;
    const int64_t parts = (length + limit - 1) / limit;
    return std::min(limit, ((length + parts - 1) / parts + 15) / 16 * 16);
  }

  bool is_double() const { return problem_.a.dtype == GEMM_CORE_FLOAT64; }
  bool is_integer() const { return problem_.a.dtype == GEMM_CORE_INT8; }

  template <typename Real, typename Integer>
  struct Workspace {
    Input<Real> a, b;
    Real* product;
    Integer* sums;
  };

  struct OutputBlock {
    BatchOffsets batch;
    int64_t top, left;
    int rows, columns;
  };

  // Computes d, and returns the bits of amax.
  uint32_t compute(const Call& call) const {
    if (is_double()) return run_as<double>(call);
    return needs_int64_sum(problem_) ? run_as<float, int64_t>(call) : run_as<float>(call);
  }

  template <typename Real, typename Integer = int32_t>
  uint32_t run_as(const Call& call) const {
    const int64_t a_count = a_ ? 0 : block_.m * block_.k, b_count = b_ ? 0 : block_.k * block_.n;
    const int64_t product_count = d_ ? 0 : block_.m * block_.n;
    const int64_t sum_count = is_integer() ? product_count : 0;
    HostScratch scratch(
        HostScratch::bytes_for<Real>(a_count) + HostScratch::bytes_for<Real>(b_count) +
        HostScratch::bytes_for<Real>(product_count) + HostScratch::bytes_for<Integer>(sum_count));
    Workspace<Real, Integer> work{{problem_.a, call.a, a_, scratch.take<Real>(a_count)},
                                  {problem_.b, call.b, b_, scratch.take<Real>(b_count)},
                                  scratch.take<Real>(product_count),
                                  scratch.take<Integer>(sum_count)};
    uint32_t amax = 0;
    for (int64_t batch = 0; batch < problem_.batch_count; ++batch) {
      OutputBlock block{batch_offsets(problem_, batch), 0, 0, 0, 0};
      for (block.top = 0; block.top < problem_.m; block.top += block_.m) {
        for (block.left = 0; block.left < problem_.n; block.left += block_.n) {
          block.rows = std::min(block_.m, problem_.m - block.top);
          block.columns = std::min(block_.n, problem_.n - block.left);
          amax = std::max(amax, run_block(call, block, work));
        }
      }
    }
    return amax;
  }

  // Computes one block of d over all of k, and returns the bits of its amax.
  template <typename Real, typename Integer>
  uint32_t run_block(const Call& call, const OutputBlock& block,
                     Workspace<Real, Integer>& work) const {
    const int64_t count = int64_t{block.rows} * block.columns;
    const int leading = d_ ? d_->leading : block.columns;
    Real* product = work.product;
    if (d_)
      product =
          static_cast<Real*>(call.d) + block.batch.d + offset_of(problem_.d, block.top, block.left);
    if (problem_.k == 0) std::fill_n(product, count, 0);
    if (problem_.k == 0 && is_integer()) std::fill_n(work.sums, count, 0);

    const Real alpha = blas_does_all_ ? call.alpha : 1;
    Real beta = blas_does_all_ ? call.beta : 0;
    for (int64_t first = 0; first < problem_.k; first += block_.k) {
      const int depth = std::min(block_.k, problem_.k - first);
      blas::multiply(block.rows, block.columns, depth, alpha,
                     work.a.block(block.batch.a, block.top, first, block.rows, depth),
                     work.b.block(block.batch.b, first, block.left, depth, block.columns), beta,
                     product, leading);
      if constexpr (std::is_same_v<Real, float>) {
        if (is_integer()) {
          parallel_for(block.rows, leading, [&](int64_t begin, int64_t end) {
            Integer* sums = work.sums + begin * leading;
            if (first == 0) std::fill_n(sums, (end - begin) * leading, 0);
            add_slice(product + begin * leading, (end - begin) * leading, sums);
          });
        }
      }
      beta = is_integer() ? 0 : 1;
    }
    if (blas_does_all_) return 0;
    return is_integer() ? finish_block(call, block, work.sums, leading)
                        : finish_block(call, block, product, leading);
  }

  // Applies the epilogue to a block of sums, and returns the bits of its amax.
  template <typename Sum>
  uint32_t finish_block(const Call& call, const OutputBlock& block, Sum* sums,
                        int64_t leading) const {
    std::atomic<uint32_t> block_amax{0};
    parallel_for(block.rows, block.columns, [&](int64_t begin, int64_t end) {
      uint32_t amax = 0;
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t column = 0; column < block.columns; column += kMaxSpan) {
          const Span span{block.batch, block.top + row, block.left + column,
                          std::min(kMaxSpan, block.columns - column)};
          amax = std::max(amax, finish_span(problem_, call, span, sums + row * leading + column));
        }
      }
      uint32_t seen = block_amax;
      while (seen < amax && !block_amax.compare_exchange_weak(seen, amax)) {
      }
    });
    return block_amax;
  }

  bool swapped_;
  Problem problem_;
  std::optional<BlasView> a_, b_, d_;  // set for those that the BLAS uses in place
  bool blas_does_all_;
  BlockSizes block_;
};

}  // namespace
}  // namespace gemm_core::cpu

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table<gemm_core::cpu::CpuPlan>();
  return &table;
}
