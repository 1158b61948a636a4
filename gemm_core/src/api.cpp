// The exported functions. No exception leaves this file.
#include <gemm_core/gemm_core.h>

#include "inventory.hpp"
#include "planner.hpp"
#include "request.hpp"
#include "search_path.hpp"

using namespace gemm_core;

namespace {

thread_local char last_error[2048];

template <typename Action>
gemm_core_status guarded(Action action) noexcept {
  return to_status(
      [](const char* text) { std::snprintf(last_error, sizeof last_error, "%s", text); }, action);
}

template <typename Pointer>
Pointer required(Pointer pointer, const char* name) {
  if (!pointer) reject(std::string(name) + " must not be NULL");
  return pointer;
}

}  // namespace

const char* gemm_core_version() { return GEMM_CORE_VERSION; }

const char* gemm_core_last_error() { return last_error; }

gemm_core_status gemm_core_result_shape(const gemm_core_tensor* a, const gemm_core_tensor* b,
                                        int32_t* ndim, int64_t* shape) {
  return guarded([&] {
    const Tensor left(a, "a"), right(b, "b");
    const Shape result = result_shape(left, right);
    *required(ndim, "ndim") = result.size();
    std::copy(result.begin(), result.end(), required(shape, "shape"));
  });
}

gemm_core_status gemm_core_matmul(const gemm_core_matmul_args* args, const char** backend_used) {
  return guarded([&] {
    const Request request = read_request(args, Purpose::kRun);
    const auto plan = plan_for(request.problem, request.backend);
    plan->run(request.call);
    if (backend_used) *backend_used = plan->choice().backend;
  });
}

gemm_core_status gemm_core_explain(const gemm_core_matmul_args* args,
                                   gemm_core_choice_visitor visit, void* context) {
  return guarded([&] {
    const Request request = read_request(args, Purpose::kExplain);
    plan_for(request.problem, request.backend)->choice().report(required(visit, "visit"), context);
  });
}

gemm_core_status gemm_core_explain_arch(const char* arch, gemm_core_choice_visitor visit,
                                        void* context) {
  return guarded(
      [&] { choose_for_arch(required(arch, "arch")).report(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_list_backends(gemm_core_backend_visitor visit, void* context) {
  return guarded([&] { list_backends(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_list_devices(gemm_core_device_visitor visit, void* context) {
  return guarded([&] { list_devices(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_list_runtimes(gemm_core_runtime_visitor visit, void* context) {
  return guarded([&] { list_runtimes(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_add_wheel_folder(gemm_core_memory memory, const char* folder) {
  return guarded([&] {
    if (memory == GEMM_CORE_HOST) reject("memory must be GEMM_CORE_ROCM or GEMM_CORE_CUDA");
    add_wheel_folder(family_of(memory), required(folder, "folder"));
  });
}
