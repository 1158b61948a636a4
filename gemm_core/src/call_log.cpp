// Formats plans and calls for the log. docs/gemm-core/logging.md describes the formats.
#include "call_log.hpp"

#include <cstdarg>

#include "common/blas_view.hpp"

namespace gemm_core {
namespace {

constexpr const char* kActivationNames[] = {"none", "relu", "gelu"};
constexpr const char* kMemoryNames[] = {"host", "rocm", "cuda"};

__attribute__((format(printf, 1, 2))) std::string formatted(const char* format, ...) {
  char text[512];
  va_list values;
  va_start(values, format);
  std::vsnprintf(text, sizeof text, format, values);
  va_end(values);
  return text;
}

const char* order_of(const Layout& layout, int64_t rows, int64_t columns) {
  const auto view = blas_view(layout, rows, columns);
  return !view ? "strided" : view->transposed ? "column" : "row";
}

const char* scale_kind(const Layout& scale) {
  if (!present(scale)) return "none";
  const auto is_zero = [](int64_t stride) { return stride == 0; };
  const bool single = scale.row_stride == 0 && scale.column_stride == 0 &&
                      std::all_of(scale.batch_strides, std::end(scale.batch_strides), is_zero);
  return single ? "tensor" : "vector";
}

const char* type_or_none(const Layout& layout) {
  return present(layout) ? dtype_name(layout.dtype) : "none";
}

// Returns the whole problem as key=value pairs. No value contains a space or an equals sign.
std::string details_of(const Problem& problem) {
  return problem_text(problem) +
         formatted(
             " a_order=%s b_order=%s out_order=%s c_type=%s bias_type=%s activation=%s scale_a=%s"
             " scale_b=%s scale_out=%d amax=%d allow_tf32=%d memory=%s device=%d",
             order_of(problem.a, problem.m, problem.k), order_of(problem.b, problem.k, problem.n),
             order_of(problem.d, problem.m, problem.n), type_or_none(problem.c),
             type_or_none(problem.bias), kActivationNames[problem.activation],
             scale_kind(problem.scale_a), scale_kind(problem.scale_b), problem.has_scale_out,
             problem.has_amax, problem.allow_tf32, kMemoryNames[problem.memory], problem.device);
}

std::string as_yaml(const std::string& pairs) {
  Strings entries = split(pairs, ' ');
  for (std::string& entry : entries) entry.replace(entry.find('='), 1, ": ");
  return join(entries, ", ");
}

std::string numbers(const Shape& values, const char* separator) {
  Strings parts;
  for (const int64_t value : values) parts.push_back(std::to_string(value));
  return join(parts, separator);
}

// Returns the `gemm-core replay` command that repeats the call.
std::string bench_line(const Request& request, const Call& call, const char* backend) {
  const Problem& problem = request.problem;
  std::string line =
      formatted("gemm-core replay --backend %s --device %d", backend, problem.device);
  for (int role = 0; role < kRoles; ++role) {
    const auto& tensor = request.operands[role];
    if (!tensor || (role == kC && (!present(problem.c) || problem.c_is_d))) continue;
    std::string flag = kRoleNames[role];
    std::replace(flag.begin(), flag.end(), '_', '-');
    line += " --" + flag + " " + dtype_name(tensor->dtype) + ":" + numbers(tensor->shape, "x") +
            ":" + numbers(tensor->strides, ",") + ":" + std::to_string(tensor->alignment);
  }
  if (problem.c_is_d) line += " --c-is-out";
  if (problem.allow_tf32) line += " --allow-tf32";
  if (problem.activation)
    line += formatted(" --activation %s", kActivationNames[problem.activation]);
  return line + formatted(" --alpha=%.17g --beta=%.17g", call.alpha, call.beta);
}

}  // namespace

std::string problem_text(const Problem& problem) {
  return formatted("m=%ld n=%ld k=%ld batch=%ld a_type=%s b_type=%s out_type=%s", problem.m,
                   problem.n, problem.k, problem.batch_count, dtype_name(problem.a.dtype),
                   dtype_name(problem.b.dtype), dtype_name(problem.d.dtype));
}

void log_plan(const Problem& problem, const std::string& backend, const PluginTable& table,
              void* plan) {
  if (!logs(Layer::kInfo)) return;
  Message method{};
  if (table.describe_plan) table.describe_plan(plan, &method);
  log_line(Layer::kInfo, "plan",
           "backend=" + backend + " " + details_of(problem) + " method=" + quoted(method.text));
}

void log_skip(const Problem& problem, const std::string& backend, const std::string& reason) {
  if (!logs(Layer::kHints)) return;
  log_line(Layer::kHints, "skip",
           "backend=" + backend + " " + problem_text(problem) + " reason=" + quoted(reason));
}

bool logs_calls() {
  return logs(Layer::kTrace | Layer::kApi | Layer::kBench | Layer::kProfile |
              Layer::kExtendedProfile);
}

void log_entry(const Problem& problem, const Call& call) {
  if (!logs(Layer::kApi)) return;
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  log_line(
      Layer::kApi, "matmul",
      problem_text(problem) + formatted(" a=%#lx b=%#lx c=%#lx bias=%#lx out=%#lx stream=%#lx",
                                        address(call.a), address(call.b), address(call.c),
                                        address(call.bias), address(call.d), address(call.stream)));
}

void log_call(const Request& request, const Call& call, const char* backend,
              const std::string& skipped) {
  const std::string details = formatted("backend=%s ", backend) + details_of(request.problem);
  log_line(
      Layer::kTrace, "matmul",
      details + formatted(" alpha=%g beta=%g skipped=", call.alpha, call.beta) + quoted(skipped));
  if (logs(Layer::kBench)) log_bare_line(bench_line(request, call, backend));
  if (logs(Layer::kProfile | Layer::kExtendedProfile)) {
    count_in_profile("function: matmul, " + as_yaml(details) +
                     (logs(Layer::kExtendedProfile) ? ", skipped: " + quoted(skipped) : ""));
  }
}

}  // namespace gemm_core
