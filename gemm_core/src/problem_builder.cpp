#include "problem_builder.hpp"

#include <array>

namespace gemm_core {
namespace {

// An operand's strides over all batch axes, rows and columns, and the layout that they go to.
struct Mapping {
  const Tensor* tensor;
  Shape strides;
  Layout* layout;
};
using Mappings = std::array<Mapping, 5>;

Shape padded(Shape strides, size_t rank) {
  strides.insert(strides.begin(), rank - strides.size(), 0);
  return strides;
}

// A vector a becomes one row, and a vector b one column. This gives the result those axes back.
Shape with_vector_axes(Shape values, const Operands& operands, int64_t filler) {
  if (operands.b.shape.size() == 1) values.push_back(filler);
  if (operands.a.shape.size() == 1) values.insert(values.end() - 1, filler);
  return values;
}

int32_t alignment_of(const Tensor* tensor) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(tensor ? tensor->data : nullptr);
  return 1 << __builtin_ctzl(bits | kMaxAlignment);
}

// Joins the axis to the previous one if every operand crosses both with a single stride.
void add_batch_axis(Problem& problem, const Mappings& mappings, size_t axis, int64_t length) {
  const auto continues = [&](const Mapping& mapping) {
    return mapping.layout->batch_strides[problem.batch_rank - 1] == mapping.strides[axis] * length;
  };
  if (problem.batch_rank == 0 || !std::all_of(mappings.begin(), mappings.end(), continues)) {
    if (problem.batch_rank == kMaxBatchRank) {
      refuse("the batch axes need more than " + std::to_string(kMaxBatchRank) + " strides");
    }
    problem.batch_shape[problem.batch_rank++] = 1;
  }
  problem.batch_shape[problem.batch_rank - 1] *= length;
  problem.batch_count *= length;
  for (const Mapping& mapping : mappings) {
    mapping.layout->batch_strides[problem.batch_rank - 1] = mapping.strides[axis];
  }
}

}  // namespace

Problem build_problem(const Operands& operands, gemm_core_activation activation) {
  const auto& [a, b, c, bias, out] = operands;
  const Shape shape = with_vector_axes(out.shape, operands, 1);
  const size_t rank = shape.size();

  Problem problem{};
  problem.struct_size = sizeof problem;
  problem.memory = a.memory;
  problem.device = a.device;
  problem.m = shape[rank - 2];
  problem.n = shape[rank - 1];
  problem.k = a.shape.back();
  problem.batch_count = 1;
  problem.activation = activation;
  problem.c_is_d = c && c->same_elements_as(out);

  const auto like_result = [&](const Tensor* tensor, Layout* layout) {
    const Shape strides = padded(tensor ? tensor->strides : Shape{}, operands.out.shape.size());
    return Mapping{tensor, with_vector_axes(strides, operands, 0), layout};
  };
  const Mappings mappings = {
      Mapping{&a, padded(a.strides, rank), &problem.a},
      Mapping{&b, padded(b.shape.size() == 1 ? Shape{b.strides[0], 0} : b.strides, rank),
              &problem.b},
      like_result(c ? &*c : nullptr, &problem.c),
      like_result(bias ? &*bias : nullptr, &problem.bias),
      like_result(&out, &problem.d),
  };
  for (const auto& [tensor, strides, layout] : mappings) {
    layout->dtype = tensor ? tensor->dtype : GEMM_CORE_DTYPE_NONE;
    layout->alignment = alignment_of(tensor);
    layout->row_stride = strides[rank - 2];
    layout->column_stride = strides[rank - 1];
  }
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    if (shape[axis] != 1) add_batch_axis(problem, mappings, axis, shape[axis]);
  }
  return problem;
}

}  // namespace gemm_core
