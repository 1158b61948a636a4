// Checked views of the caller's structs.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/error.hpp"

namespace gemm_core {

using Shape = std::vector<int64_t>;

// Copies a struct from a caller built against any release. Members that it lacks become zero, and
// members that we lack must be zero. `first_size` is the struct's size in the first release.
template <typename Struct>
Struct read_sized(const Struct* given, size_t first_size, const char* name) {
  if (!given) reject(std::string(name) + " must not be NULL");
  if (given->struct_size < first_size) {
    reject(std::string(name) + ": struct_size must be set to the size of the struct");
  }
  const char* bytes = reinterpret_cast<const char*>(given);
  const size_t known = std::min(given->struct_size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + given->struct_size, [](char byte) { return byte; })) {
    reject(std::string(name) + " sets a member that only a later gemm-core knows");
  }
  Struct copy{};
  std::memcpy(&copy, given, known);
  return copy;
}

struct Tensor {
  Tensor(const gemm_core_tensor* given, const char* name);

  bool empty() const;
  bool same_elements_as(const Tensor& other) const;
  bool shares_addresses_with(const Tensor& other) const;
  bool may_overlap_itself() const;

  std::string name;
  void* data;
  gemm_core_dtype dtype;
  gemm_core_memory memory;
  int32_t device;
  Shape shape;
  Shape strides;  // 0 along axes of length 1

 private:
  void read_axes(const gemm_core_tensor& given);

  uintptr_t begin_, end_;  // the bytes from the lowest element to the highest
};

std::string to_string(const Shape& shape);
const char* dtype_name(gemm_core_dtype dtype);

// Rejects shapes whose element count, or size in bytes, could overflow.
void require_countable(const Shape& shape, const std::string& name);

}  // namespace gemm_core
