#include "problem_builder.hpp"

namespace gemm_core {
namespace {

// An operand's strides over all batch axes, rows and columns, and the layout that they go to.
struct Mapping {
  const Tensor* tensor;
  Shape strides;
  Layout* layout;
};
using Mappings = std::array<Mapping, 7>;

Shape padded(Shape strides, size_t rank) {
  strides.insert(strides.begin(), rank - strides.size(), 0);
  return strides;
}

// A vector a becomes one row, and a vector b one column. This gives the result those axes back.
Shape with_vector_axes(Shape values, const Operands& operands, int64_t filler) {
  if (operands[kB]->shape.size() == 1) values.push_back(filler);
  if (operands[kA]->shape.size() == 1) values.insert(values.end() - 1, filler);
  return values;
}

// A vector of scales runs along the rows for a, and along the columns for b.
Shape scale_strides(const Operands& operands, Role role) {
  const auto& scale = operands[role];
  if (!scale || scale->count == 1) return {};
  return role == kScaleA && scale->shape.size() == 1 ? Shape{scale->strides[0], 0} : scale->strides;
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

// Matrices that lie one below the other and share one b are a single, taller matrix, which every
// back end multiplies faster.
void fold_last_batch_axis(Problem& problem) {
  if (problem.batch_rank == 0 || problem.batch_count == 0 || problem.m == 0) return;
  const int64_t axis = problem.batch_rank - 1, length = problem.batch_shape[axis];
  if (problem.b.batch_strides[axis] != 0 || problem.scale_b.batch_strides[axis] != 0) return;
  if (problem.m * length > INT_MAX) return;
  Layout* const stacked[] = {&problem.a, &problem.c, &problem.bias, &problem.d, &problem.scale_a};
  for (const Layout* layout : stacked) {
    const int64_t stride = layout->batch_strides[axis];
    const int64_t columns = layout == &problem.a ? problem.k : problem.n;
    const bool is_vector = layout == &problem.bias || layout == &problem.scale_a;
    // Single rows always stack, but perhaps not into a matrix that a library can read.
    const bool rows_apart = is_vector || !present(*layout) || stride >= columns;
    if (problem.m == 1 ? !rows_apart : stride != layout->row_stride * problem.m) return;
  }
  for (Layout* layout : stacked) {
    if (problem.m == 1) layout->row_stride = layout->batch_strides[axis];
    layout->batch_strides[axis] = 0;
  }
  problem.m *= length;
  problem.batch_count /= length;
  problem.batch_shape[--problem.batch_rank] = 0;
}

}  // namespace

Problem build_problem(const Operands& operands) {
  const Tensor &a = *operands[kA], &b = *operands[kB], &out = *operands[kOut];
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

  const auto map = [&](Role role, const Shape& strides, Layout* layout) {
    return Mapping{operands[role] ? &*operands[role] : nullptr, padded(strides, rank), layout};
  };
  const auto like_result = [&](Role role) {
    const Shape strides = operands[role] ? operands[role]->strides : Shape{};
    return with_vector_axes(padded(strides, out.shape.size()), operands, 0);
  };
  const Mappings mappings = {
      map(kA, a.strides, &problem.a),
      map(kB, b.shape.size() == 1 ? Shape{b.strides[0], 0} : b.strides, &problem.b),
      map(kC, like_result(kC), &problem.c),
      map(kBias, like_result(kBias), &problem.bias),
      map(kOut, like_result(kOut), &problem.d),
      map(kScaleA, scale_strides(operands, kScaleA), &problem.scale_a),
      map(kScaleB, scale_strides(operands, kScaleB), &problem.scale_b),
  };
  for (const auto& [tensor, strides, layout] : mappings) {
    layout->dtype = tensor ? tensor->dtype : GEMM_CORE_DTYPE_NONE;
    layout->alignment = tensor ? tensor->alignment : kMaxAlignment;
    layout->row_stride = strides[rank - 2];
    layout->column_stride = strides[rank - 1];
  }
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    if (shape[axis] != 1) add_batch_axis(problem, mappings, axis, shape[axis]);
  }
  fold_last_batch_axis(problem);
  return problem;
}

}  // namespace gemm_core
