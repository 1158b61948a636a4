// The caller's structs, checked only as far as is needed to read them. Every call passes through
// here, so nothing allocates.
#pragma once

#include <string_view>

#include "backend_policy.hpp"

namespace gemm_core {

enum Role { kA, kB, kC, kBias, kScaleA, kScaleB, kScaleOut, kAmax, kOut, kRoles };
inline constexpr const char* kRoleNames[kRoles] = {
    "a", "b", "c", "bias", "scale_a", "scale_b", "scale_out", "amax", "out"};

const gemm_core_tensor& readable(const gemm_core_tensor* tensor, const char* name);

const gemm_core_solution& readable(const gemm_core_solution* solution);

// Of the first element, in bytes. On the host, more than an element's size makes no difference.
inline int32_t alignment_of(const gemm_core_tensor& tensor) {
  const uintptr_t most = tensor.memory == GEMM_CORE_HOST ? sizeof(double) : kMaxAlignment;
  return 1 << __builtin_ctzl(reinterpret_cast<uintptr_t>(tensor.data) | most);
}

struct Arguments : gemm_core_matmul_args {
  explicit Arguments(const gemm_core_matmul_args* given);

  const gemm_core_tensor* tensors[kRoles];  // null if absent
  BackendSet allowed;
};

// All of a call but its addresses, factors and stream: calls with one signature share a plan.
class Signature {
 public:
  explicit Signature(const Arguments& arguments);

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_), size_ * sizeof words_[0]};
  }

 private:
  static constexpr size_t kNameWords = 2;  // more than any back end's name needs

  uint64_t words_[1 + kNameWords + kRoles * (2 + 2 * GEMM_CORE_MAX_DIMS)];
  size_t size_;
};

}  // namespace gemm_core
