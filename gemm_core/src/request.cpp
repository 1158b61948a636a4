#include "request.hpp"

#include <optional>

#include "families.hpp"
#include "problem_builder.hpp"

namespace gemm_core {
namespace {

constexpr size_t kFirstArgsSize = offsetof(gemm_core_matmul_args, stream) + sizeof(void*);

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

std::optional<Tensor> read_optional(const gemm_core_tensor* given, const char* name) {
  return given ? std::optional(Tensor(given, name)) : std::nullopt;
}

std::string place_of(const Tensor& tensor) {
  const std::string title = family_of(tensor.memory).title;
  return tensor.memory == GEMM_CORE_HOST ? "the host"
                                         : title + " device " + std::to_string(tensor.device);
}

void check_shapes(const Operands& operands) {
  const Shape shape = result_shape(operands.a, operands.b);
  const auto mismatch = [&](const Tensor& tensor, const char* rule) {
    reject(tensor.name + " has shape " + to_string(tensor.shape) + ", but must " + rule +
           " the result's shape " + to_string(shape));
  };
  if (operands.out.shape != shape) mismatch(operands.out, "have");
  if (operands.c && broadcast(operands.c->shape, shape) != shape) {
    mismatch(*operands.c, "broadcast to");
  }
  if (operands.bias && (shape.empty() || operands.bias->shape != Shape{shape.back()})) {
    mismatch(*operands.bias, "be a vector as long as the last axis of");
  }
}

void check_memory(const Tensor& tensor, const Tensor& a, Purpose purpose) {
  if (tensor.memory != a.memory || tensor.device != a.device) {
    reject(tensor.name + " is on " + place_of(tensor) + ", but must be with a on " + place_of(a));
  }
  if (purpose == Purpose::kRun && !tensor.data && !tensor.empty()) {
    reject(tensor.name + ": data must not be NULL");
  }
}

void check_overlap(const Operands& operands) {
  const Tensor& out = operands.out;
  if (out.may_overlap_itself()) reject("out must not overlap itself");
  const auto require_apart = [&](const Tensor& input, const char* exception) {
    if (out.shares_addresses_with(input)) reject("out must not overlap " + input.name + exception);
  };
  require_apart(operands.a, "");
  require_apart(operands.b, "");
  if (operands.bias) require_apart(*operands.bias, "");
  if (operands.c && !operands.c->same_elements_as(out)) {
    require_apart(*operands.c, ", unless both are the same array");
  }
}

void check_options(const gemm_core_matmul_args& args, gemm_core_memory memory) {
  if (args.beta != 0 && !args.c) reject("c is required when beta is not 0");
  if (args.activation < GEMM_CORE_ACTIVATION_NONE || args.activation > GEMM_CORE_GELU) {
    reject("activation must be none, relu or gelu");
  }
  if (args.stream && memory == GEMM_CORE_HOST) reject("stream applies only to arrays on a GPU");
  const Family& family = family_of(memory);
  if (args.backend && !contains(family.backends, args.backend)) {
    reject("backend '" + std::string(args.backend) + "' is not one of those for " + family.title +
           " memory: " + join(family.backends, ", "));
  }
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
  require_countable(*shape, "the result");
  return *shape;
}

Request read_request(const gemm_core_matmul_args* given, Purpose purpose) {
  const gemm_core_matmul_args args = read_sized(given, kFirstArgsSize, "args");
  Operands operands{Tensor(args.a, "a"), Tensor(args.b, "b"), read_optional(args.c, "c"),
                    read_optional(args.bias, "bias"), Tensor(args.out, "out")};
  auto& [a, b, c, bias, out] = operands;
  if (a.dtype != b.dtype) {
    reject(std::string("a is ") + dtype_name(a.dtype) + " and b " + dtype_name(b.dtype) +
           ", but they must have the same type");
  }
  check_shapes(operands);
  if (args.beta == 0) c.reset();
  for (const Tensor* tensor : {&a, &b, c ? &*c : nullptr, bias ? &*bias : nullptr, &out}) {
    if (tensor) check_memory(*tensor, a, purpose);
  }
  check_options(args, a.memory);
  check_overlap(operands);

  Call call{};
  call.struct_size = sizeof call;
  call.a = a.data;
  call.b = b.data;
  call.c = c ? c->data : nullptr;
  call.bias = bias ? bias->data : nullptr;
  call.d = out.data;
  call.alpha = args.alpha;
  call.beta = args.beta;
  call.stream = args.stream;
  return {build_problem(operands, args.activation), call, args.backend ? args.backend : ""};
}

}  // namespace gemm_core
