#include "rules.hpp"

namespace gemm_core {
namespace {

std::optional<Shape> broadcast(Shape left, Shape right) {
  if (left.size() < right.size()) left.swap(right);
  auto target = left.end() - right.size();
  for (const int64_t length : right) {
    if (*target == 1) *target = length;
    if (*target++ != length && length != 1) return std::nullopt;
  }
  return left;
}

Shape batch_axes(const Shape& shape) {
  return Shape(shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2));
}

[[noreturn]] void reject_shape(const Tensor& tensor, const std::string& rule) {
  reject(tensor.name + " has shape " + to_string(tensor.shape) + ", but must " + rule);
}

[[noreturn]] void reject_type(const Tensor& tensor, const std::string& rule) {
  reject(tensor.name + " is " + dtype_name(tensor.dtype) + ", but must be " + rule);
}

// One value, a vector of one for each row of a or column of b, or such a matrix for each batch.
void check_scale(const Tensor& scale, Shape batch, int64_t rows, int64_t columns) {
  const Shape vector{rows * columns};
  batch.insert(batch.end(), {rows, columns});
  const bool per_batch = scale.shape.size() > 1 && broadcast(scale.shape, batch) == batch;
  if (scale.count == 1 || scale.shape == vector || per_batch) return;
  reject_shape(scale, "hold one value, have shape " + to_string(vector) + ", or broadcast to " +
                          to_string(batch));
}

void check_input_types(const Tensor& a, const Tensor& b) {
  const bool both_float8 = is_float8(a.dtype) && is_float8(b.dtype);
  if (both_float8 ? is_fnuz(a.dtype) != is_fnuz(b.dtype) : a.dtype != b.dtype) {
    reject(std::string("a is ") + dtype_name(a.dtype) + " and b " + dtype_name(b.dtype) +
           (both_float8 ? ", but they must be both OCP or both FNUZ"
                        : ", but they must have the same type"));
  }
  if (a.dtype == GEMM_CORE_INT32) reject_type(a, "int8 or of a floating-point type");
}

bool is_narrow(gemm_core_dtype dtype) {
  return dtype != GEMM_CORE_FLOAT64 && dtype != GEMM_CORE_INT8 && dtype != GEMM_CORE_INT32;
}

}  // namespace

Shape result_shape(const Tensor& a, const Tensor& b) {
  for (const Tensor* input : {&a, &b}) {
    if (input->shape.empty()) reject(input->name + " must have at least one dimension");
  }
  const auto mismatch = [&](const char* rule) {
    reject("a has shape " + to_string(a.shape) + " and b " + to_string(b.shape) + ", but " + rule);
  };
  const bool a_is_matrix = a.shape.size() > 1, b_is_matrix = b.shape.size() > 1;
  if (a.shape.back() != b.shape.rbegin()[b_is_matrix]) mismatch("their inner lengths must match");
  auto shape = broadcast(batch_axes(a.shape), batch_axes(b.shape));
  if (!shape) mismatch("their batch axes must broadcast");
  if (a_is_matrix) shape->push_back(a.shape.rbegin()[1]);
  if (b_is_matrix) shape->push_back(b.shape.back());
  checked_count(*shape, "the result");
  return *shape;
}

void check_shapes(const Operands& operands) {
  const auto& [a, b, c, bias, scale_a, scale_b, scale_out, amax, out] = operands;
  const Shape shape = result_shape(*a, *b);
  const std::string result = " the result's shape " + to_string(shape);
  if (out->shape != shape) reject_shape(*out, "have" + result);
  if (c && broadcast(c->shape, shape) != shape) reject_shape(*c, "broadcast to" + result);
  if (bias && (shape.empty() || bias->shape != Shape{shape.back()})) {
    reject_shape(*bias, "be a vector as long as the last axis of" + result);
  }
  const Shape batch = *broadcast(batch_axes(a->shape), batch_axes(b->shape));
  if (scale_a) check_scale(*scale_a, batch, a->shape.size() > 1 ? a->shape.rbegin()[1] : 1, 1);
  if (scale_b) check_scale(*scale_b, batch, 1, b->shape.size() > 1 ? b->shape.back() : 1);
  for (const Role role : {kScaleOut, kAmax}) {
    const auto& tensor = operands[role];
    if (tensor && tensor->count != 1) reject_shape(*tensor, "hold one value");
  }
}

void check_types(const Operands& operands, gemm_core_activation activation) {
  const Tensor &a = *operands[kA], &out = *operands[kOut];
  check_input_types(a, *operands[kB]);

  const bool integers = a.dtype == GEMM_CORE_INT8 && out.dtype == GEMM_CORE_INT32;
  const std::string inputs = std::string(" when a is ") + dtype_name(a.dtype);
  for (const Role role : {kOut, kC, kBias}) {
    if (!operands[role]) continue;
    const Tensor& tensor = *operands[role];
    if (integers) {
      if (tensor.dtype != GEMM_CORE_INT32) reject_type(tensor, "int32 when out is int32");
    } else if (a.dtype == GEMM_CORE_FLOAT64) {
      if (tensor.dtype != GEMM_CORE_FLOAT64) reject_type(tensor, "float64" + inputs);
    } else if (!is_narrow(tensor.dtype)) {
      const bool int32_fits = a.dtype == GEMM_CORE_INT8 && role == kOut;
      reject_type(
          tensor,
          (int32_fits ? "int32, " : "") +
              ("float32, float16, bfloat16 or FP8" +
               (role == kOut ? inputs : std::string(" when out is ") + dtype_name(out.dtype))));
    }
  }
  constexpr char kNeedsFloat[] = " needs a floating-point out, not int32";
  for (const Role role : {kScaleA, kScaleB, kScaleOut, kAmax}) {
    if (!operands[role]) continue;
    if (integers) reject(operands[role]->name + kNeedsFloat);
    if (operands[role]->dtype != GEMM_CORE_FLOAT32) reject_type(*operands[role], "float32");
  }
  if (integers && activation == GEMM_CORE_GELU)
    reject(std::string("activation gelu") + kNeedsFloat);
}

}  // namespace gemm_core
