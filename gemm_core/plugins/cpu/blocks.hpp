// Converts blocks of the inputs to a form that the BLAS can read, in reusable scratch memory.
#pragma once

#include <atomic>
#include <memory>

#include "common/elements.hpp"
#include "cpu/blas.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vectorized.hpp"

namespace gemm_core::cpu {

// The scratch memory of one run. The latest run's memory is kept for the next one, because faulting
// in new pages costs as much as the conversion.
class HostScratch {
 public:
  explicit HostScratch(size_t bytes) {
    if (bytes == 0) return;
    arena_.reset(spare().exchange(nullptr));
    if (!arena_ || arena_->size < bytes) {
      const size_t lines = bytes / sizeof(CacheLine) + 1;
      arena_.reset(new Arena{bytes, std::unique_ptr<CacheLine[]>(new CacheLine[lines])});
    }
    next_ = arena_->lines.get();
  }
  ~HostScratch() {
    if (arena_) arena_.reset(spare().exchange(arena_.release()));
  }

  // Returns the bytes that take() uses for `count` elements.
  template <typename Element>
  static size_t bytes_for(int64_t count) {
    return (count * sizeof(Element) + sizeof(CacheLine) - 1) / sizeof(CacheLine) *
           sizeof(CacheLine);
  }

  template <typename Element>
  Element* take(int64_t count) {
    CacheLine* first = next_;
    next_ += bytes_for<Element>(count) / sizeof(CacheLine);
    return reinterpret_cast<Element*>(first);
  }

 private:
  struct alignas(64) CacheLine {
    unsigned char bytes[64];
  };
  struct Arena {
    size_t size;
    std::unique_ptr<CacheLine[]> lines;
  };

  static std::atomic<Arena*>& spare() {
    static std::atomic<Arena*> arena{nullptr};
    return arena;
  }

  std::unique_ptr<Arena> arena_;
  CacheLine* next_ = nullptr;
};

// Gives the BLAS blocks of a or b, in place if it has a view, and otherwise converted into `copy`.
template <typename Real>
class Input {
 public:
  Input(const Layout& layout, const void* data, std::optional<BlasView> view, Real* copy)
      : layout_(layout), data_(data), view_(view), copy_(copy) {}

  blas::Matrix<Real> block(int64_t batch_offset, int64_t top, int64_t left, int rows, int columns) {
    const int64_t first = batch_offset + offset_of(layout_, top, left);
    if (view_) return {static_cast<const Real*>(data_) + first, *view_};

    // The copy has the operand's own order, so that the operand is read sequentially.
    const bool by_columns =
        columns == 1 || (rows > 1 && layout_.row_stride != 0 &&
                         std::abs(layout_.row_stride) < std::abs(layout_.column_stride));
    const int lines = by_columns ? columns : rows, length = by_columns ? rows : columns;
    const int64_t across = by_columns ? layout_.column_stride : layout_.row_stride;
    const int64_t along = by_columns ? layout_.row_stride : layout_.column_stride;
    if (first != first_ || rows != rows_ || columns != columns_) {  // a broadcast block recurs
      parallel_for(lines, length, [&](int64_t begin, int64_t end) {
        const int64_t at_once = across == along * length ? end - begin : 1;
        for (int64_t line = begin; line < end; line += at_once) {
          if (along == 1 && line + at_once + 1 < end) prefetch(first + (line + 2) * across, length);
          read_slice(data_, {layout_.dtype, first + line * across, along, at_once * length},
                     copy_ + line * length);
        }
      });
      first_ = first;
      rows_ = rows;
      columns_ = columns;
    }
    return {copy_, {by_columns, length}};
  }

 private:
  // Prefetches a row or column. Those of a block are too short for the hardware prefetcher.
  void prefetch(int64_t first, int64_t count) const {
    const int64_t size = element_size(layout_.dtype);
    const char* start = static_cast<const char*>(data_) + first * size;
    for (int64_t byte = 0; byte < count * size; byte += 64) __builtin_prefetch(start + byte);
  }

  const Layout& layout_;
  const void* data_;
  std::optional<BlasView> view_;
  Real* copy_;
  int64_t first_ = 0;  // with the next two, which block the copy holds
  int rows_ = 0, columns_ = 0;
};

}  // namespace gemm_core::cpu
