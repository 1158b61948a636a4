// The exported C functions. No exception leaves this file.
#include <gemm_core/tuning.h>

#include "log.hpp"
#include "planner.hpp"
#include "runtime_search.hpp"
#include "system_info.hpp"

using namespace gemm_core;

struct gemm_core_plan {
  std::shared_ptr<const Plan> plan;
};

namespace {

thread_local char last_error[2048];

// Runs the body of an API function, turning any exception into a status and the last error.
template <typename Action>
gemm_core_status guarded(const char* function, Action action) noexcept {
  const auto keep = [function](const char* text) {
    std::snprintf(last_error, sizeof last_error, "%s", text);
    log_error(function, text);
  };
  return to_status(keep, action);
}

template <typename Pointer>
Pointer required(Pointer pointer, const char* name) {
  if (!pointer) throw_invalid(std::string(name) + " must not be NULL");
  return pointer;
}

// Returns the plan for the arguments, after checking them as for a run but allowing null data.
std::shared_ptr<const Plan> plan_without_running(const Arguments& arguments) {
  const auto plan = plan_for(arguments, Signature(arguments));
  plan->request().bind(arguments, Purpose::kExplain);
  return plan;
}

}  // namespace

const char* gemm_core_version() { return GEMM_CORE_VERSION; }

const char* gemm_core_last_error() { return last_error; }

gemm_core_status gemm_core_result_shape(const gemm_core_tensor* a, const gemm_core_tensor* b,
                                        int32_t* ndim, int64_t* shape) {
  return guarded(__func__, [&] {
    const Tensor left(checked_struct(a, "a"), "a"), right(checked_struct(b, "b"), "b");
    const Shape result = result_shape(left, right);
    *required(ndim, "ndim") = result.size();
    std::copy(result.begin(), result.end(), required(shape, "shape"));
  });
}

gemm_core_status gemm_core_matmul(const gemm_core_matmul_args* args, const char** backend_used) {
  return guarded(__func__, [&] {
    const Arguments arguments(args);
    const char* backend = plan_for(arguments, Signature(arguments))->run(arguments);
    if (backend_used) *backend_used = backend;
  });
}

gemm_core_status gemm_core_explain(const gemm_core_matmul_args* args,
                                   gemm_core_choice_visitor visit, void* context) {
  return guarded(__func__, [&] {
    const Arguments arguments(args);
    plan_without_running(arguments)
        ->explain(arguments.stream)
        .report(required(visit, "visit"), context);
  });
}

gemm_core_status gemm_core_plan_create(const gemm_core_matmul_args* args, gemm_core_plan** plan) {
  return guarded(__func__, [&] {
    *required(plan, "plan") = nullptr;
    const Arguments arguments(args);
    const auto shared = plan_without_running(arguments);
    shared->require_backend(arguments.stream);
    *plan = new gemm_core_plan{shared};
  });
}

gemm_core_status gemm_core_plan_run(const gemm_core_plan* plan, const gemm_core_matmul_args* args,
                                    const char** backend_used) {
  return guarded(__func__, [&] {
    const Plan& planned = *required(plan, "plan")->plan;
    const Arguments arguments(args);
    const Signature signature(arguments);
    const char* backend;
    if (signature.bytes() == planned.signature()) {
      backend = planned.run(arguments);
    } else {
      // The call may differ only in alignment, which the user may change but which needs a new
      // plan.
      planned.request().require_same_call(arguments);
      if (planned.is_for_one_solution())
        throw_invalid("the operands must be aligned as in the plan");
      backend = plan_for(arguments, signature)->run(arguments);
    }
    if (backend_used) *backend_used = backend;
  });
}

void gemm_core_plan_destroy(gemm_core_plan* plan) { delete plan; }

gemm_core_status gemm_core_list_solutions(const gemm_core_matmul_args* args,
                                          gemm_core_solution_visitor visit, void* context) {
  return guarded(__func__, [&] {
    const Arguments arguments(args);
    const Request request(arguments);
    list_backend_solutions(request.problem, named_backend(request, arguments), arguments.stream,
                           required(visit, "visit"), context);
  });
}

gemm_core_status gemm_core_plan_create_for(const gemm_core_matmul_args* args,
                                           const gemm_core_solution* solution,
                                           gemm_core_plan** plan) {
  return guarded(__func__, [&] {
    *required(plan, "plan") = nullptr;
    const Arguments arguments(args);
    *plan = new gemm_core_plan{std::make_shared<const Plan>(arguments, Signature(arguments).bytes(),
                                                            checked_struct(solution))};
  });
}

gemm_core_status gemm_core_plan_describe(const gemm_core_plan* plan, gemm_core_plan_visitor visit,
                                         void* context) {
  return guarded(
      __func__, [&] { required(plan, "plan")->plan->describe(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_explain_arch(const char* arch, gemm_core_choice_visitor visit,
                                        void* context) {
  return guarded(__func__, [&] {
    choose_for_arch(required(arch, "arch")).report(required(visit, "visit"), context);
  });
}

gemm_core_status gemm_core_list_backends(gemm_core_backend_visitor visit, void* context) {
  return guarded(__func__, [&] { list_backends(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_list_devices(gemm_core_device_visitor visit, void* context) {
  return guarded(__func__, [&] { list_devices(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_list_runtimes(gemm_core_runtime_visitor visit, void* context) {
  return guarded(__func__, [&] { list_runtimes(required(visit, "visit"), context); });
}

gemm_core_status gemm_core_add_wheel_folder(gemm_core_memory memory, const char* folder) {
  return guarded(__func__, [&] {
    if (memory == GEMM_CORE_HOST) throw_invalid("memory must be GEMM_CORE_ROCM or GEMM_CORE_CUDA");
    add_wheel_directory(platform_of(memory), required(folder, "folder"));
  });
}
