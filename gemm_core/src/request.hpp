// From the caller's arguments to the problem that back ends receive.
#pragma once

#include <array>
#include <optional>

#include "tensor.hpp"

namespace gemm_core {

using Operands = std::array<std::optional<Tensor>, kRoles>;

Shape result_shape(const Tensor& a, const Tensor& b);

void check_shapes(const Operands& operands);
void check_types(const Operands& operands, gemm_core_activation activation);

// Fills in the sizes and layouts. The options are left at zero.
Problem build_problem(const Operands& operands);

enum class Purpose { kRun, kExplain };

// Between them, the constructor and bind() check every argument, so that back ends need not.
struct Request {
  // Checks what all calls with this signature have in common.
  explicit Request(const Arguments& arguments);

  // Checks the addresses, factors and stream of one of them.
  Call bind(const Arguments& arguments, Purpose purpose) const;

  // Rejects arguments that differ in more than their addresses, factors and stream.
  void require_same_call(const Arguments& arguments) const;

  Operands operands;  // with c, even if beta is 0
  Problem problem;
  std::string backend;  // empty for the best
};

}  // namespace gemm_core
