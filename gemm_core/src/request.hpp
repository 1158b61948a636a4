// Validates a call's arguments, and reduces them to the Problem that back ends receive.
#pragma once

#include <array>
#include <optional>

#include "tensor.hpp"

namespace gemm_core {

using Operands = std::array<std::optional<Tensor>, kRoles>;

// Returns the shape of a @ b by NumPy's rules. Throws if the shapes do not fit.
Shape result_shape(const Tensor& a, const Tensor& b);

void check_shapes(const Operands& operands);
void check_types(const Operands& operands, gemm_core_activation activation);

// Reduces validated N-dimensional operands to a batch of matrices. It fills in the sizes and
// layouts, and leaves the options at zero.
Problem build_problem(const Operands& operands);

enum class Purpose { kRun, kExplain };

// A validated call. The constructor and bind() together check every argument, so that back ends
// need not.
struct Request {
  // Checks everything that calls with this signature have in common.
  explicit Request(const Arguments& arguments);

  // Checks the addresses, factors and stream of one call, and returns them.
  Call bind(const Arguments& arguments, Purpose purpose) const;

  // Throws if the arguments differ from this request in more than addresses, factors and stream.
  void require_same_call(const Arguments& arguments) const;

  Operands operands;  // with c, even if beta is 0
  Problem problem;
  std::string backend;  // empty for the best
};

}  // namespace gemm_core
