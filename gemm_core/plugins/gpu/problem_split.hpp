// Splits a problem into parts that a vendor library can compute in one call each. No data moves.
#pragma once

#include <algorithm>
#include <array>

#include "common/blas_view.hpp"
#include "common/elements.hpp"
#include "common/transposed.hpp"

namespace gemm_core {

// A problem cut into parts with at most one batch axis, and at most `limit` elements of d. The cut
// goes through the longest batch axis, or through the rows if one matrix is too large. All parts
// have the same shape, except for a shorter one at the end of that axis.
class ProblemSplit {
 public:
  ProblemSplit(const Problem& whole, int64_t limit) : outer_(whole), full_(whole) {
    if (whole.n > limit) throw_unsupported("a row of out exceeds the epilogue's buffer");
    const int64_t* shape = whole.batch_shape;
    const int axis = std::max_element(shape, shape + whole.batch_rank) - shape;
    const bool cuts_rows = whole.batch_rank == 0 || whole.m > limit / whole.n;
    length_ = cuts_rows ? whole.m : shape[axis];
    step_ = std::min(length_, limit / whole.n / (cuts_rows ? 1 : whole.m));
    if (step_ < length_ && step_ > kMaxAlignment) step_ -= step_ % kMaxAlignment;
    if (!cuts_rows) {
      outer_.batch_shape[axis] = 1;
      outer_.batch_count /= length_;
    }

    const auto outer = layouts_of(outer_), inner = layouts_of(full_);
    for (size_t index = 0; index < inner.size(); ++index) {
      Layout& layout = *inner[index];
      const bool has_rows = &layout != &full_.b;
      const int64_t stride = cuts_rows ? has_rows * layout.row_stride : layout.batch_strides[axis];
      strides_[index] = stride;
      int64_t shifts = step_ < length_ ? step_ * stride : 0;
      for (int other = 0; other < whole.batch_rank; ++other) {
        if (outer_.batch_shape[other] > 1) shifts |= outer[index]->batch_strides[other];
        layout.batch_strides[other] = 0;
      }
      layout.alignment = 1 << __builtin_ctzll(shifts * element_size(layout.dtype) |
                                              layout.alignment | kMaxAlignment);
      if (!cuts_rows) layout.batch_strides[0] = stride;
    }
    std::fill_n(full_.batch_shape, kMaxBatchRank, 0);
    full_.batch_rank = cuts_rows ? 0 : 1;
    full_.batch_count = 1;
    last_ = full_;
    const auto resize = [&](Problem& part, int64_t size) {
      (cuts_rows ? part.m : part.batch_count) = size;
      if (!cuts_rows) part.batch_shape[0] = size;
    };
    resize(full_, step_);
    resize(last_, (length_ - 1) % step_ + 1);
  }

  const Problem& shape(bool is_short) const { return is_short ? last_ : full_; }
  bool has_short_part() const { return length_ % step_ != 0; }
  int64_t count() const { return outer_.batch_count * ((length_ - 1) / step_ + 1); }

  // Calls visit(is_short, call) for each part.
  template <typename Visit>
  void for_each(const Call& whole, Visit visit) const {
    for (int64_t batch = 0; batch < outer_.batch_count; ++batch) {
      const BatchOffsets base = batch_offsets(outer_, batch);
      for (int64_t start = 0; start < length_; start += step_) {
        Call call = whole;
        advance(call.a, full_.a, base.a + start * strides_[0]);
        advance(call.b, full_.b, base.b + start * strides_[1]);
        advance(call.c, full_.c, base.c + start * strides_[2]);
        advance(call.bias, full_.bias, base.bias + start * strides_[3]);
        advance(call.d, full_.d, base.d + start * strides_[4]);
        advance(call.scale_a, full_.scale_a, base.scale_a + start * strides_[5]);
        advance(call.scale_b, full_.scale_b, base.scale_b + start * strides_[6]);
        visit(start + step_ > length_, call);
      }
    }
  }

 private:
  template <typename Element>
  static void advance(Element*& data, const Layout& layout, int64_t elements) {
    if (!data) return;
    data = reinterpret_cast<Element*>(reinterpret_cast<intptr_t>(data) +
                                      elements * element_size(layout.dtype));
  }

  Problem outer_;  // its batch axes are those that for_each loops over
  Problem full_, last_;
  int64_t length_, step_;           // of the axis that is cut
  std::array<int64_t, 7> strides_;  // along it, in the order of layouts_of
};

}  // namespace gemm_core
