#include "backend_plan.hpp"

#include "call_log.hpp"
#include "fork_safety.hpp"
#include "plugin_loader.hpp"

namespace gemm_core {
namespace {

const PluginTable& table_of(const Problem& problem, const std::string& backend) {
  if (lost_to_fork(problem.memory)) fail(kForkAdvice);
  const Plugin plugin = load_plugin(family_of(problem.memory), backend).for_device(problem.device);
  if (!plugin.table) {
    throw Error(plugin.lasting ? GEMM_CORE_UNSUPPORTED : GEMM_CORE_FAILED, plugin.reason);
  }
  note_use_of(problem.memory);
  return *plugin.table;
}

const PluginTable* kernels_for(const Problem& problem) {
  const Family& family = family_of(problem.memory);
  return load_plugin(family, family.backends.back()).for_device(problem.device).table;
}

}  // namespace

std::string Answer::kernel_name() const {
  Message name{};
  if (const auto status = table->name_kernel(plan.get(), &name)) throw Error(status, name.text);
  return name.text;
}

Answer ask_for_plan(const Problem& problem, const std::string& backend,
                    const gemm_core_solution* solution, void* stream) {
  const PluginTable& table = table_of(problem, backend);
  void* created = nullptr;
  ask(table.create_plan, &problem, solution, kernels_for(problem), stream, &created);
  Answer answer{&table, {created, table.destroy_plan}, ""};
  log_plan(problem, backend, table, created);
  return answer;
}

Setup ask_for_setup(const Problem& problem, const std::string& backend, void* stream) {
  Message device{}, libraries{};
  ask(table_of(problem, backend).describe_setup, problem.device, stream, &device, &libraries);
  return {device.text, libraries.text};
}

void ask_for_solutions(const Problem& problem, const std::string& backend, void* stream,
                       gemm_core_solution_visitor visit, void* context) {
  ask_for_plan(problem, backend, nullptr, stream);
  const gemm_core_solution own_choice{sizeof own_choice, "", nullptr, 0};
  visit(context, &own_choice);
  ask(table_of(problem, backend).list_solutions, &problem, kernels_for(problem), stream, visit,
      context);
}

}  // namespace gemm_core
