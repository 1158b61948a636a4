// Builds a plugin's function table from its plan class.
#pragma once

#include <type_traits>

#include "common/solution.hpp"

namespace gemm_core {

// Whether the plan class supports profiler ranges.
template <typename Plan, typename = void>
constexpr bool kHasProfilerRanges = false;
template <typename Plan>
constexpr bool kHasProfilerRanges<Plan, std::void_t<decltype(&Plan::push_range)>> = true;

inline void write(Message* target, const std::string& text) {
  std::snprintf(target->text, sizeof target->text, "%s", text.c_str());
}

// Returns the PluginTable for the class `Plan`, which must have
//   Plan(problem, solution, kernels, stream), which throws if it cannot run the problem;
//   run(call), and describe() and kernel_name(), which return strings;
//   the static check_arch(), check_device(), list_devices(), environment_of(device, stream) and
//   solutions(problem, kernels, stream), which returns the settings of all but the default.
// It may have the static push_range() and pop_range(), which must not throw.
template <typename Plan>
PluginTable make_table() {
  PluginTable table{};
  table.struct_size = sizeof table;
  table.abi_version = kPluginAbiVersion;
  table.check_arch = [](const char* arch, Message* message) {
    return catch_errors(message, [&] { Plan::check_arch(arch); });
  };
  table.check_device = [](int32_t device, Message* message) {
    return catch_errors(message, [&] { Plan::check_device(device); });
  };
  table.list_devices = [](gemm_core_device_visitor visit, void* context, Message* message) {
    return catch_errors(message, [&] { Plan::list_devices(visit, context); });
  };
  table.create_plan = [](const Problem* problem, const gemm_core_solution* solution,
                         const PluginTable* kernels, void* stream, void** plan, Message* message) {
    return catch_errors(message, [&] {
      Plan::check_device(problem->device);
      *plan = new Plan(*problem, solution ? Solution(*solution) : Solution(), kernels, stream);
    });
  };
  table.run = [](void* plan, const Call* call, Message* message) {
    return catch_errors(message, [&] { static_cast<Plan*>(plan)->run(*call); });
  };
  table.destroy_plan = [](void* plan) { delete static_cast<Plan*>(plan); };
  table.describe_plan = [](void* plan, Message* text) {
    return catch_errors(text, [&] { write(text, static_cast<Plan*>(plan)->describe()); });
  };
  table.name_kernel = [](void* plan, Message* name) {
    return catch_errors(name, [&] { write(name, static_cast<Plan*>(plan)->kernel_name()); });
  };
  table.describe_setup = [](int32_t device, void* stream, Message* device_text, Message* libraries,
                            Message* message) {
    return catch_errors(message, [&] {
      Plan::check_device(device);
      const TuningEnvironment environment = Plan::environment_of(device, stream);
      write(device_text, environment.device);
      write(libraries, environment.libraries);
    });
  };
  table.list_solutions = [](const Problem* problem, const PluginTable* kernels, void* stream,
                            gemm_core_solution_visitor visit, void* context, Message* message) {
    return catch_errors(message, [&] {
      for (const std::string& settings : Plan::solutions(*problem, kernels, stream)) {
        const gemm_core_solution solution{sizeof solution, settings.c_str(), nullptr, 0};
        visit(context, &solution);
      }
    });
  };
  if constexpr (kHasProfilerRanges<Plan>) {
    table.push_range = [](const char* name) { Plan::push_range(name); };
    table.pop_range = [] { Plan::pop_range(); };
  }
  return table;
}

}  // namespace gemm_core
