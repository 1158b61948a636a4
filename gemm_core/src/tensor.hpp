// The validated layout of an operand, and the checks for overlapping operands.
#pragma once

#include "arguments.hpp"

namespace gemm_core {

using Shape = std::vector<int64_t>;

// An operand's type, shape and strides. It holds no address, so all calls of a plan share it.
struct Tensor {
  // Validates a tensor that checked_struct() has accepted.
  Tensor(const gemm_core_tensor& given, const char* name);

  bool same_layout_as(const Tensor& other) const;
  bool may_overlap_itself() const;

  std::string name;
  gemm_core_dtype dtype;
  gemm_core_memory memory;
  int32_t device;
  int32_t alignment;
  Shape shape;
  Shape strides;  // 0 along axes of length 1
  int64_t count;
  int64_t bytes_below, bytes_above;  // the extent, relative to the first element's address
};

// Returns whether two tensors may share a byte. False is certain; true may also come from finely
// interleaved views that share none.
bool may_overlap(const Tensor& left, const void* left_data, const Tensor& right,
                 const void* right_data);

std::string to_string(const Shape& shape);
const char* dtype_name(gemm_core_dtype dtype);

// Returns the number of elements. Throws if that number, or the size in bytes, could overflow.
int64_t checked_count(const Shape& shape, const std::string& name);

}  // namespace gemm_core
