// Loads a back end's plugin, and calls its planning functions.
#include "backend_plan.hpp"

#include "call_log.hpp"
#include "fork_safety.hpp"
#include "plugin_loader.hpp"

namespace gemm_core {
namespace {

// Returns the back end's plugin for the problem's device. Throws if it cannot be used.
const PluginTable& table_of(const Problem& problem, const std::string& backend) {
  if (is_unusable_after_fork(problem.memory)) throw_failure(kForkAdvice);
  const Plugin plugin =
      load_plugin(platform_of(problem.memory), backend).for_device(problem.device);
  if (!plugin.table) {
    throw Error(plugin.is_permanent ? GEMM_CORE_UNSUPPORTED : GEMM_CORE_FAILED, plugin.reason);
  }
  record_use_of(problem.memory);
  return *plugin.table;
}

// Returns the plugin with the built-in kernels for the problem's device, or null.
const PluginTable* kernels_for(const Problem& problem) {
  const Platform& platform = platform_of(problem.memory);
  return load_plugin(platform, platform.backends.back()).for_device(problem.device).table;
}

}  // namespace

std::string BackendPlan::kernel_name() const {
  Message name{};
  if (const auto status = table->name_kernel(plan.get(), &name)) throw Error(status, name.text);
  return name.text;
}

BackendPlan create_backend_plan(const Problem& problem, const std::string& backend,
                                const gemm_core_solution* solution, void* stream) {
  const PluginTable& table = table_of(problem, backend);
  void* created = nullptr;
  call_plugin(table.create_plan, &problem, solution, kernels_for(problem), stream, &created);
  BackendPlan backend_plan{&table, {created, table.destroy_plan}, ""};
  log_plan(problem, backend, table, created);
  return backend_plan;
}

TuningEnvironment backend_environment(const Problem& problem, const std::string& backend,
                                      void* stream) {
  Message device{}, libraries{};
  call_plugin(table_of(problem, backend).describe_setup, problem.device, stream, &device,
              &libraries);
  return {device.text, libraries.text};
}

void list_backend_solutions(const Problem& problem, const std::string& backend, void* stream,
                            gemm_core_solution_visitor visit, void* context) {
  create_backend_plan(problem, backend, nullptr, stream);
  const gemm_core_solution own_choice{sizeof own_choice, "", nullptr, 0};
  visit(context, &own_choice);
  call_plugin(table_of(problem, backend).list_solutions, &problem, kernels_for(problem), stream,
              visit, context);
}

}  // namespace gemm_core
