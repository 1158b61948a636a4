// From the caller's arguments to the problem that back ends receive.
#pragma once

#include "tensor.hpp"

namespace gemm_core {

struct Request {
  Problem problem;
  Call call;
  std::string backend;  // empty for the best
};

enum class Purpose { kRun, kExplain };

Shape result_shape(const Tensor& a, const Tensor& b);

// Checks every argument, so that back ends need not.
Request read_request(const gemm_core_matmul_args* args, Purpose purpose);

}  // namespace gemm_core
