// Reduces checked N-dimensional operands to a batch of matrices.
#pragma once

#include "rules.hpp"

namespace gemm_core {

// Fills in the sizes and layouts. The options are left at zero.
Problem build_problem(const Operands& operands);

}  // namespace gemm_core
