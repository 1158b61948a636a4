// The checked layout of an operand. It holds no address, so it serves every call of a plan.
#pragma once

#include "arguments.hpp"

namespace gemm_core {

using Shape = std::vector<int64_t>;

struct Tensor {
  // `given` must be readable.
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
  int64_t bytes_below, bytes_above;  // what the elements span, from the first one's address
};

// False only if the two share no byte. It may be true of finely interleaved views that share none.
bool may_overlap(const Tensor& left, const void* left_data, const Tensor& right,
                 const void* right_data);

std::string to_string(const Shape& shape);
const char* dtype_name(gemm_core_dtype dtype);

// The number of elements. Rejects shapes for which that, or the size in bytes, could overflow.
int64_t checked_count(const Shape& shape, const std::string& name);

}  // namespace gemm_core
