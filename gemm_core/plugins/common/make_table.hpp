// Builds a plugin's table from its plan class.
#pragma once

#include <type_traits>

#include "common/error.hpp"

namespace gemm_core {

template <typename Plan, typename = void>
constexpr bool kDescribes = false;
template <typename Plan>
constexpr bool kDescribes<Plan, std::void_t<decltype(&Plan::describe)>> = true;

template <typename Plan, typename = void>
constexpr bool kMarksRanges = false;
template <typename Plan>
constexpr bool kMarksRanges<Plan, std::void_t<decltype(&Plan::push_range)>> = true;

// `Plan` has a constructor (problem, kernels, stream) that throws to refuse, run(), and the static
// functions check_arch(), check_device() and list_devices(). It may have describe(), which returns
// a string, and the static push_range() and pop_range(), which must not throw.
template <typename Plan>
PluginTable make_table() {
  PluginTable table{};
  table.struct_size = sizeof table;
  table.abi_version = kPluginAbiVersion;
  table.check_arch = [](const char* arch, Message* message) {
    return answer(message, [&] { Plan::check_arch(arch); });
  };
  table.check_device = [](int32_t device, Message* message) {
    return answer(message, [&] { Plan::check_device(device); });
  };
  table.list_devices = [](gemm_core_device_visitor visit, void* context, Message* message) {
    return answer(message, [&] { Plan::list_devices(visit, context); });
  };
  table.create_plan = [](const Problem* problem, const PluginTable* kernels, void* stream,
                         void** plan, Message* message) {
    return answer(message, [&] {
      Plan::check_device(problem->device);
      *plan = new Plan(*problem, kernels, stream);
    });
  };
  table.run = [](void* plan, const Call* call, Message* message) {
    return answer(message, [&] { static_cast<Plan*>(plan)->run(*call); });
  };
  table.destroy_plan = [](void* plan) { delete static_cast<Plan*>(plan); };
  if constexpr (kDescribes<Plan>) {
    table.describe_plan = [](void* plan, Message* description) {
      return answer(description, [&] {
        const std::string text = static_cast<Plan*>(plan)->describe();
        std::snprintf(description->text, sizeof description->text, "%s", text.c_str());
      });
    };
  }
  if constexpr (kMarksRanges<Plan>) {
    table.push_range = [](const char* name) { Plan::push_range(name); };
    table.pop_range = [] { Plan::pop_range(); };
  }
  return table;
}

}  // namespace gemm_core
