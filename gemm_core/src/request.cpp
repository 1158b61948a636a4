#include "request.hpp"

#include <cmath>

#include "problem_builder.hpp"

namespace gemm_core {
namespace {

std::string place_of(const Tensor& tensor) {
  const std::string title = family_of(tensor.memory).title;
  return tensor.memory == GEMM_CORE_HOST ? "the host"
                                         : title + " device " + std::to_string(tensor.device);
}

std::string summary_of(const std::optional<Tensor>& tensor) {
  if (!tensor) return "absent";
  return std::string(dtype_name(tensor->dtype)) + " of shape " + to_string(tensor->shape) +
         " and strides " + to_string(tensor->strides) + " on " + place_of(*tensor);
}

Operands read_operands(const Arguments& arguments) {
  Operands operands;
  for (int role = 0; role < kRoles; ++role) {
    if (arguments.tensors[role]) operands[role].emplace(*arguments.tensors[role], kRoleNames[role]);
  }
  return operands;
}

void check_places(const Operands& operands) {
  const Tensor& a = *operands[kA];
  for (const auto& tensor : operands) {
    if (!tensor || (tensor->memory == a.memory && tensor->device == a.device)) continue;
    reject(tensor->name + " is on " + place_of(*tensor) + ", but must be with a on " + place_of(a));
  }
}

void check_backend(const char* backend, const Family& family) {
  if (backend && !contains(family.backends, backend)) {
    reject("backend '" + std::string(backend) + "' is not one of those for " + family.title +
           " memory: " + join(family.backends, ", "));
  }
}

void require_int32(double value, const char* name) {
  if (value >= INT32_MIN && value <= INT32_MAX && value == std::trunc(value)) return;
  reject(std::string(name) + " must be a whole number that fits in int32 when out is int32");
}

bool wants_tf32(const Arguments& arguments) {
  return arguments.allow_tf32 && arguments.a->dtype == GEMM_CORE_FLOAT32;
}

}  // namespace

Request::Request(const Arguments& arguments) : operands(read_operands(arguments)) {
  check_shapes(operands);
  Operands used = operands;
  if (arguments.beta == 0) used[kC].reset();
  if (arguments.beta != 0 && !arguments.c) reject("c is required when beta is not 0");
  check_types(used, arguments.activation);
  check_places(used);
  check_backend(arguments.backend, family_of(arguments.a->memory));
  if (used[kOut]->may_overlap_itself()) reject("out must not overlap itself");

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
      reject(operands[role]->name + ": data must not be NULL");
    }
  }
  for (const Role written : {kOut, kAmax}) {
    for (int role = 0; role < written && data[written]; ++role) {
      if (!data[role] || (role == kC && problem.c_is_d)) continue;
      if (!may_overlap(*operands[written], data[written], *operands[role], data[role])) continue;
      reject(operands[written]->name + " must not overlap " + operands[role]->name +
             (written == kOut && role == kC ? ", unless both are the same array" : ""));
    }
  }
  if (arguments.stream && problem.memory == GEMM_CORE_HOST) {
    reject("stream applies only to arrays on a GPU");
  }
  if (problem.d.dtype == GEMM_CORE_INT32) {
    require_int32(arguments.alpha, "alpha");
    require_int32(arguments.beta, "beta");
  }
  const auto floats = [&](Role role) { return static_cast<float*>(data[role]); };
  return {sizeof(Call),    data[kA],          data[kB],       data[kC],         data[kBias],
          data[kOut],      arguments.alpha,   arguments.beta, arguments.stream, floats(kScaleA),
          floats(kScaleB), floats(kScaleOut), floats(kAmax)};
}

void Request::require_same_call(const Arguments& arguments) const {
  const Operands given = read_operands(arguments);
  for (int role = 0; role < kRoles; ++role) {
    const std::string now = summary_of(given[role]), planned = summary_of(operands[role]);
    if (now != planned)
      reject(kRoleNames[role] + (" is " + now + ", but in the plan it is " + planned));
  }
  if (arguments.activation != problem.activation) reject("activation must be that of the plan");
  if (wants_tf32(arguments) != (problem.allow_tf32 != 0))
    reject("allow_tf32 must be that of the plan");
  if ((arguments.backend ? arguments.backend : "") != backend) {
    reject("backend must be that of the plan");
  }
}

}  // namespace gemm_core
