// Checks the sizes of the caller's structs, and computes a call's signature.
#include "arguments.hpp"

namespace gemm_core {
namespace {

// The sizes of the structs in the first release.
constexpr size_t kFirstTensorSize = offsetof(gemm_core_tensor, strides) + sizeof(void*);
constexpr size_t kFirstArgsSize = offsetof(gemm_core_matmul_args, report_context) + sizeof(void*);
constexpr size_t kFirstSolutionSize = offsetof(gemm_core_solution, code_size) + sizeof(size_t);

// Checks struct_size. The caller may be built against any release, so members that this release
// does not have must be zero.
template <typename Struct>
void check_size(const Struct* given, size_t first_size, const char* name) {
  if (!given) throw_invalid(std::string(name) + " must not be NULL");
  if (given->struct_size < first_size) {
    throw_invalid(std::string(name) + ": struct_size must be set to the size of the struct");
  }
  for (size_t at = sizeof(Struct); at < given->struct_size; ++at) {
    if (reinterpret_cast<const char*>(given)[at] != 0) {
      throw_invalid(std::string(name) + " sets a member that only a later gemm-core knows");
    }
  }
}

uint64_t pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

const gemm_core_tensor& checked_struct(const gemm_core_tensor* tensor, const char* name) {
  static_assert(sizeof *tensor == kFirstTensorSize, "a shorter tensor would need a padded copy");
  check_size(tensor, kFirstTensorSize, name);
  if (tensor->ndim < 0 || tensor->ndim > GEMM_CORE_MAX_DIMS) {
    throw_invalid(name + (" must have 0 to " + std::to_string(GEMM_CORE_MAX_DIMS) + " dimensions"));
  }
  if (tensor->ndim > 0 && !tensor->shape)
    throw_invalid(std::string(name) + ": shape must not be NULL");
  return *tensor;
}

const gemm_core_solution& checked_struct(const gemm_core_solution* solution) {
  static_assert(sizeof *solution == kFirstSolutionSize, "a shorter one would need a padded copy");
  check_size(solution, kFirstSolutionSize, "solution");
  if (!solution->settings) throw_invalid("solution: settings must not be NULL");
  return *solution;
}

Arguments::Arguments(const gemm_core_matmul_args* given) : gemm_core_matmul_args{} {
  check_size(given, kFirstArgsSize, "args");
  static_assert(sizeof *given == kFirstArgsSize, "shorter arguments would need a padded copy");
  static_cast<gemm_core_matmul_args&>(*this) = *given;
  const gemm_core_tensor* const by_role[] = {a, b, c, bias, scale_a, scale_b, scale_out, amax, out};
  for (int role = 0; role < kRoles; ++role) {
    const bool needed = by_role[role] || role == kA || role == kB || role == kOut;
    tensors[role] = needed ? &checked_struct(by_role[role], kRoleNames[role]) : nullptr;
  }
  if (activation < GEMM_CORE_ACTIVATION_NONE || activation > GEMM_CORE_GELU) {
    throw_invalid("activation must be none, relu or gelu");
  }
  allowed = allowed_backends();
}

Signature::Signature(const Arguments& arguments) {
  const bool c_starts_at_out = arguments.c && arguments.c->data == arguments.out->data;
  const uint32_t flags = (arguments.beta != 0) | c_starts_at_out << 1 |
                         (arguments.allow_tf32 != 0) << 2 | (arguments.backend != nullptr) << 3 |
                         arguments.activation << 4;
  uint64_t* word = words_;
  *word++ = pack(arguments.allowed, flags);
  if (arguments.backend) {
    std::fill_n(word, kNameWords, 0);
    memcpy(word, arguments.backend, strnlen(arguments.backend, kNameWords * sizeof *word));
    word += kNameWords;
  }
  for (int role = 0; role < kRoles; ++role) {
    const gemm_core_tensor* tensor = arguments.tensors[role];
    if (!tensor) continue;
    *word++ = pack(tensor->dtype, role << 24 | tensor->ndim << 16 | alignment_of(*tensor));
    *word++ = pack(tensor->memory, tensor->device);
    uint64_t dense = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; dense *= tensor->shape[axis--]) {
      *word++ = tensor->shape[axis];
      if (tensor->shape[axis] != 1) *word++ = tensor->strides ? tensor->strides[axis] : dense;
    }
  }
  size_ = word - words_;
}

}  // namespace gemm_core
