// Which shapes and types make a valid call.
#pragma once

#include <array>
#include <optional>

#include "tensor.hpp"

namespace gemm_core {

using Operands = std::array<std::optional<Tensor>, kRoles>;

Shape result_shape(const Tensor& a, const Tensor& b);

void check_shapes(const Operands& operands);
void check_types(const Operands& operands, gemm_core_activation activation);

}  // namespace gemm_core
