// Builds a plugin's table from its plan class.
#pragma once

#include "common/error.hpp"

namespace gemm_core {

// `Plan` has a constructor that throws to refuse a problem, run(), and the static functions
// check_arch(), check_device() and list_devices().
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
  table.create_plan = [](const Problem* problem, const PluginTable* kernels, void** plan,
                         Message* message) {
    return answer(message, [&] {
      Plan::check_device(problem->device);
      *plan = new Plan(*problem, kernels);
    });
  };
  table.run = [](void* plan, const Call* call, Message* message) {
    return answer(message, [&] { static_cast<Plan*>(plan)->run(*call); });
  };
  table.destroy_plan = [](void* plan) { delete static_cast<Plan*>(plan); };
  return table;
}

}  // namespace gemm_core
