// The rules for shapes, types and overlap, and the merging of batch axes.
#include "request.hpp"

#include <cmath>

namespace gemm_core {
namespace {

// Returns the shape that two shapes broadcast to, or nothing if they do not.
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

[[noreturn]] void throw_bad_shape(const Tensor& tensor, const std::string& rule) {
  throw_invalid(tensor.name + " has shape " + to_string(tensor.shape) + ", but must " + rule);
}

[[noreturn]] void throw_bad_type(const Tensor& tensor, const std::string& rule) {
  throw_invalid(tensor.name + " is " + dtype_name(tensor.dtype) + ", but must be " + rule);
}

// Checks that a scale is one value, a vector with one value for each row of a or column of b, or
// such a vector for each batch.
void check_scale(const Tensor& scale, Shape batch, int64_t rows, int64_t columns) {
  const Shape vector{rows * columns};
  batch.insert(batch.end(), {rows, columns});
  const bool per_batch = scale.shape.size() > 1 && broadcast(scale.shape, batch) == batch;
  if (scale.count == 1 || scale.shape == vector || per_batch) return;
  throw_bad_shape(scale, "hold one value, have shape " + to_string(vector) + ", or broadcast to " +
                             to_string(batch));
}

void check_input_types(const Tensor& a, const Tensor& b) {
  const bool both_float8 = is_float8(a.dtype) && is_float8(b.dtype);
  if (both_float8 ? is_fnuz(a.dtype) != is_fnuz(b.dtype) : a.dtype != b.dtype) {
    throw_invalid(std::string("a is ") + dtype_name(a.dtype) + " and b " + dtype_name(b.dtype) +
                  (both_float8 ? ", but they must be both OCP or both FNUZ"
                               : ", but they must have the same type"));
  }
  if (a.dtype == GEMM_CORE_INT32) throw_bad_type(a, "int8 or of a floating-point type");
}

bool is_narrow(gemm_core_dtype dtype) {
  return dtype != GEMM_CORE_FLOAT64 && dtype != GEMM_CORE_INT8 && dtype != GEMM_CORE_INT32;
}

// An operand's strides over all batch axes, rows and columns, and the Layout that they fill in.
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

// Inserts `filler` for the axes that the result lacks where an input is a vector. A vector a counts
// as one row, and a vector b as one column.
Shape with_vector_axes(Shape values, const Operands& operands, int64_t filler) {
  if (operands[kB]->shape.size() == 1) values.push_back(filler);
  if (operands[kA]->shape.size() == 1) values.insert(values.end() - 1, filler);
  return values;
}

// Returns a scale's strides. A vector runs along the rows for a, and along the columns for b.
Shape scale_strides(const Operands& operands, OperandRole role) {
  const auto& scale = operands[role];
  if (!scale || scale->count == 1) return {};
  return role == kScaleA && scale->shape.size() == 1 ? Shape{scale->strides[0], 0} : scale->strides;
}

// Adds a batch axis, merging it into the previous one if one stride covers both in every operand.
void add_batch_axis(Problem& problem, const Mappings& mappings, size_t axis, int64_t length) {
  const auto continues = [&](const Mapping& mapping) {
    return mapping.layout->batch_strides[problem.batch_rank - 1] == mapping.strides[axis] * length;
  };
  if (problem.batch_rank == 0 || !std::all_of(mappings.begin(), mappings.end(), continues)) {
    if (problem.batch_rank == kMaxBatchRank) {
      throw_unsupported("the batch axes need more than " + std::to_string(kMaxBatchRank) +
                        " strides");
    }
    problem.batch_shape[problem.batch_rank++] = 1;
  }
  problem.batch_shape[problem.batch_rank - 1] *= length;
  problem.batch_count *= length;
  for (const Mapping& mapping : mappings) {
    mapping.layout->batch_strides[problem.batch_rank - 1] = mapping.strides[axis];
  }
}

// Folds the last batch axis into m, if its matrices lie one below the other and share one b. Every
// back end multiplies one taller matrix faster than a batch.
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

std::string device_text_of(const Tensor& tensor) {
  const std::string title = platform_of(tensor.memory).title;
  return tensor.memory == GEMM_CORE_HOST ? "the host"
                                         : title + " device " + std::to_string(tensor.device);
}

std::string summary_of(const std::optional<Tensor>& tensor) {
  if (!tensor) return "absent";
  return std::string(dtype_name(tensor->dtype)) + " of shape " + to_string(tensor->shape) +
         " and strides " + to_string(tensor->strides) + " on " + device_text_of(*tensor);
}

Operands read_operands(const Arguments& arguments) {
  Operands operands;
  for (int role = 0; role < kRoles; ++role) {
    if (arguments.tensors[role]) operands[role].emplace(*arguments.tensors[role], kRoleNames[role]);
  }
  return operands;
}

void check_devices(const Operands& operands) {
  const Tensor& a = *operands[kA];
  for (const auto& tensor : operands) {
    if (!tensor || (tensor->memory == a.memory && tensor->device == a.device)) continue;
    throw_invalid(tensor->name + " is on " + device_text_of(*tensor) + ", but must be with a on " +
                  device_text_of(a));
  }
}

void check_backend(const char* backend, const Platform& platform) {
  if (backend && !contains(platform.backends, backend)) {
    throw_invalid("backend '" + std::string(backend) + "' is not one of those for " +
                  platform.title + " memory: " + join(platform.backends, ", "));
  }
}

void require_int32(double value, const char* name) {
  if (value >= INT32_MIN && value <= INT32_MAX && value == std::trunc(value)) return;
  throw_invalid(std::string(name) + " must be a whole number that fits in int32 when out is int32");
}

bool wants_tf32(const Arguments& arguments) {
  return arguments.allow_tf32 && arguments.a->dtype == GEMM_CORE_FLOAT32;
}

}  // namespace

Shape result_shape(const Tensor& a, const Tensor& b) {
  for (const Tensor* input : {&a, &b}) {
    if (input->shape.empty()) throw_invalid(input->name + " must have at least one dimension");
  }
  const auto mismatch = [&](const char* rule) {
    throw_invalid("a has shape " + to_string(a.shape) + " and b " + to_string(b.shape) + ", but " +
                  rule);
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
  if (out->shape != shape) throw_bad_shape(*out, "have" + result);
  if (c && broadcast(c->shape, shape) != shape) throw_bad_shape(*c, "broadcast to" + result);
  if (bias && (shape.empty() || bias->shape != Shape{shape.back()})) {
    throw_bad_shape(*bias, "be a vector as long as the last axis of" + result);
  }
  const Shape batch = *broadcast(batch_axes(a->shape), batch_axes(b->shape));
  if (scale_a) check_scale(*scale_a, batch, a->shape.size() > 1 ? a->shape.rbegin()[1] : 1, 1);
  if (scale_b) check_scale(*scale_b, batch, 1, b->shape.size() > 1 ? b->shape.back() : 1);
  for (const OperandRole role : {kScaleOut, kAmax}) {
    const auto& tensor = operands[role];
    if (tensor && tensor->count != 1) throw_bad_shape(*tensor, "hold one value");
  }
}

void check_types(const Operands& operands, gemm_core_activation activation) {
  const Tensor &a = *operands[kA], &out = *operands[kOut];
  check_input_types(a, *operands[kB]);

  const bool integers = a.dtype == GEMM_CORE_INT8 && out.dtype == GEMM_CORE_INT32;
  const std::string inputs = std::string(" when a is ") + dtype_name(a.dtype);
  for (const OperandRole role : {kOut, kC, kBias}) {
    if (!operands[role]) continue;
    const Tensor& tensor = *operands[role];
    if (integers) {
      if (tensor.dtype != GEMM_CORE_INT32) throw_bad_type(tensor, "int32 when out is int32");
    } else if (a.dtype == GEMM_CORE_FLOAT64) {
      if (tensor.dtype != GEMM_CORE_FLOAT64) throw_bad_type(tensor, "float64" + inputs);
    } else if (!is_narrow(tensor.dtype)) {
      const bool int32_fits = a.dtype == GEMM_CORE_INT8 && role == kOut;
      throw_bad_type(
          tensor,
          (int32_fits ? "int32, " : "") +
              ("float32, float16, bfloat16 or FP8" +
               (role == kOut ? inputs : std::string(" when out is ") + dtype_name(out.dtype))));
    }
  }
  constexpr char kNeedsFloat[] = " needs a floating-point out, not int32";
  for (const OperandRole role : {kScaleA, kScaleB, kScaleOut, kAmax}) {
    if (!operands[role]) continue;
    if (integers) throw_invalid(operands[role]->name + kNeedsFloat);
    if (operands[role]->dtype != GEMM_CORE_FLOAT32) throw_bad_type(*operands[role], "float32");
  }
  if (integers && activation == GEMM_CORE_GELU)
    throw_invalid(std::string("activation gelu") + kNeedsFloat);
}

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

  const auto map = [&](OperandRole role, const Shape& strides, Layout* layout) {
    return Mapping{operands[role] ? &*operands[role] : nullptr, padded(strides, rank), layout};
  };
  const auto like_result = [&](OperandRole role) {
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

Request::Request(const Arguments& arguments) : operands(read_operands(arguments)) {
  check_shapes(operands);
  Operands used = operands;
  if (arguments.beta == 0) used[kC].reset();
  if (arguments.beta != 0 && !arguments.c) throw_invalid("c is required when beta is not 0");
  check_types(used, arguments.activation);
  check_devices(used);
  check_backend(arguments.backend, platform_of(arguments.a->memory));
  if (used[kOut]->may_overlap_itself()) throw_invalid("out must not overlap itself");

  problem = build_problem(used);
  problem.activation = arguments.activation;
  problem.c_is_d =
      used[kC] && arguments.c->data == arguments.out->data && used[kC]->same_layout_as(*used[kOut]);
  problem.has_scale_out = arguments.scale_out != nullptr;
  problem.has_amax = arguments.amax != nullptr;
  problem.allow_tf32 = wants_tf32(arguments);
  if (arguments.backend) backend = arguments.backend;
}

Call Request::bind(const Arguments& arguments, Purpose purpose) const {
  void* data[kRoles] = {};
  for (int role = 0; role < kRoles; ++role) {
    if (!operands[role] || (role == kC && !present(problem.c))) continue;
    data[role] = arguments.tensors[role]->data;
    if (!data[role] && purpose == Purpose::kRun && operands[role]->count > 0) {
      throw_invalid(operands[role]->name + ": data must not be NULL");
    }
  }
  for (const OperandRole written : {kOut, kAmax}) {
    for (int role = 0; role < written && data[written]; ++role) {
      if (!data[role] || (role == kC && problem.c_is_d)) continue;
      if (!may_overlap(*operands[written], data[written], *operands[role], data[role])) continue;
      throw_invalid(operands[written]->name + " must not overlap " + operands[role]->name +
                    (written == kOut && role == kC ? ", unless both are the same array" : ""));
    }
  }
  if (arguments.stream && problem.memory == GEMM_CORE_HOST) {
    throw_invalid("stream applies only to arrays on a GPU");
  }
  if (problem.d.dtype == GEMM_CORE_INT32) {
    require_int32(arguments.alpha, "alpha");
    require_int32(arguments.beta, "beta");
  }
  const auto floats = [&](OperandRole role) { return static_cast<float*>(data[role]); };
  return {sizeof(Call),    data[kA],          data[kB],       data[kC],         data[kBias],
          data[kOut],      arguments.alpha,   arguments.beta, arguments.stream, floats(kScaleA),
          floats(kScaleB), floats(kScaleOut), floats(kAmax)};
}

void Request::require_same_call(const Arguments& arguments) const {
  const Operands given = read_operands(arguments);
  for (int role = 0; role < kRoles; ++role) {
    const std::string now = summary_of(given[role]), planned = summary_of(operands[role]);
    if (now != planned)
      throw_invalid(kRoleNames[role] + (" is " + now + ", but in the plan it is " + planned));
  }
  if (arguments.activation != problem.activation)
    throw_invalid("activation must be that of the plan");
  if (wants_tf32(arguments) != (problem.allow_tf32 != 0))
    throw_invalid("allow_tf32 must be that of the plan");
  if ((arguments.backend ? arguments.backend : "") != backend) {
    throw_invalid("backend must be that of the plan");
  }
}

}  // namespace gemm_core
