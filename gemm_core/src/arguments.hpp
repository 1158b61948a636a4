// Reads the caller's C structs, checking only what is needed to read them safely. Every call passes
// through here, so nothing allocates.
#pragma once

#include <string_view>

#include "backend_policy.hpp"

namespace gemm_core {

// The operands of a call.
enum OperandRole { kA, kB, kC, kBias, kScaleA, kScaleB, kScaleOut, kAmax, kOut, kRoles };
inline constexpr const char* kRoleNames[kRoles] = {
    "a", "b", "c", "bias", "scale_a", "scale_b", "scale_out", "amax", "out"};

// Return the struct after checking its pointer, its struct_size and the members needed to read it.
const gemm_core_tensor& checked_struct(const gemm_core_tensor* tensor, const char* name);

const gemm_core_solution& checked_struct(const gemm_core_solution* solution);

// Returns the alignment of the first element in bytes. On the host it is capped at 8, because a
// larger one makes no difference.
inline int32_t alignment_of(const gemm_core_tensor& tensor) {
  const uintptr_t most = tensor.memory == GEMM_CORE_HOST ? sizeof(double) : kMaxAlignment;
  return 1 << __builtin_ctzl(reinterpret_cast<uintptr_t>(tensor.data) | most);
}

// A checked copy of the caller's arguments.
struct Arguments : gemm_core_matmul_args {
  explicit Arguments(const gemm_core_matmul_args* given);

  const gemm_core_tensor* tensors[kRoles];  // null if absent
  BackendSet allowed;
};

// The key of the plan cache: everything in a call except its addresses, factors and stream.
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
