// Reduces checked N-dimensional operands to a batch of matrices.
#pragma once

#include <optional>

#include "tensor.hpp"

namespace gemm_core {

struct Operands {
  Tensor a, b;
  std::optional<Tensor> c, bias;
  Tensor out;
};

Problem build_problem(const Operands& operands, gemm_core_activation activation);

}  // namespace gemm_core
