// The cpu back end: an fp32 BLAS, with conversion before it and the epilogue after it.
#include <vector>

#include "common/blas_view.hpp"
#include "common/elements.hpp"
#include "common/make_table.hpp"
#include "cpu/blas.hpp"

namespace gemm_core {
namespace {

// An input as the BLAS wants it: in place where possible, else as a dense fp32 copy.
class FloatInput {
 public:
  FloatInput(const Layout& layout, const void* data, int rows, int columns)
      : layout_(layout), data_(data), rows_(rows), columns_(columns) {
    if (layout.dtype == GEMM_CORE_FLOAT32) in_place_ = blas_view(layout, rows, columns);
  }

  BlasView view() const { return in_place_.value_or(BlasView{false, columns_}); }

  const float* at(int64_t offset) {
    if (in_place_) return static_cast<const float*>(data_) + offset;
    if (copied_offset_ != offset) copy(offset);  // a broadcast operand is converted only once
    return copy_.data();
  }

 private:
  void copy(int64_t offset) {
    copy_.resize(static_cast<size_t>(rows_) * columns_);
    float* target = copy_.data();
    for (int row = 0; row < rows_; ++row) {
      for (int column = 0; column < columns_; ++column) {
        *target++ = load(data_, layout_.dtype, offset + offset_of(layout_, row, column));
      }
    }
    copied_offset_ = offset;
  }

  const Layout& layout_;
  const void* data_;
  int rows_, columns_;
  std::optional<BlasView> in_place_;
  std::optional<int64_t> copied_offset_;
  std::vector<float> copy_;
};

class CpuPlan {
 public:
  static void check_arch(const char*) { refuse("has no GPU kernels"); }
  static void check_device(int) {}
  static void list_devices(gemm_core_device_visitor visit, void* context) {
    const gemm_core_device_info host{sizeof host, GEMM_CORE_HOST, 0, "CPU", "x86_64"};
    visit(context, &host);
  }

  CpuPlan(const Problem& problem, const PluginTable*) : problem_(problem) {
    if (is_empty(problem)) return;
    require_32_bit_sizes(problem);
    const auto d = blas_view(problem.d, problem.m, problem.n);
    const bool blas_can_write_d = problem.d.dtype == GEMM_CORE_FLOAT32 && d && !d->transposed;
    if (blas_can_write_d && problem.k > 0 && !needs_epilogue(problem)) direct_ = d;
  }

  void run(const Call& call) const {
    if (is_empty(problem_)) return;
    const int m = problem_.m, n = problem_.n, k = problem_.k;
    FloatInput a(problem_.a, call.a, m, k), b(problem_.b, call.b, k, n);
    std::vector<float> product(direct_ ? 0 : static_cast<size_t>(m) * n);
    for (int64_t batch = 0; batch < problem_.batch_count; ++batch) {
      const BatchOffsets offsets = batch_offsets(problem_, batch);
      const auto multiply = [&](float alpha, float beta, float* target, int leading) {
        blas::sgemm(a.view().transposed, b.view().transposed, m, n, k, alpha, a.at(offsets.a),
                    a.view().leading, b.at(offsets.b), b.view().leading, beta, target, leading);
      };
      if (direct_) {
        multiply(call.alpha, call.beta, static_cast<float*>(call.d) + offsets.d, direct_->leading);
      } else {
        if (k > 0) multiply(1.0f, 0.0f, product.data(), n);
        finish_matrix(call, offsets, product.data());
      }
    }
  }

 private:
  void finish_matrix(const Call& call, const BatchOffsets& offsets, const float* product) const {
    for (int64_t row = 0; row < problem_.m; ++row) {
      for (int64_t column = 0; column < problem_.n; ++column) {
        finish(problem_, call, offsets, row, column, *product++);
      }
    }
  }

  Problem problem_;
  std::optional<BlasView> direct_;  // set if the BLAS alone does the whole job
};

}  // namespace
}  // namespace gemm_core

const gemm_core::PluginTable* gemm_core_plugin() {
  static const auto table = gemm_core::make_table<gemm_core::CpuPlan>();
  return &table;
}
