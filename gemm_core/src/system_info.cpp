#include "system_info.hpp"

#include "fork_safety.hpp"
#include "plugin_loader.hpp"

namespace gemm_core {
namespace {

// Empty if the plugin can serve at least one device.
std::string why_unavailable(const Family& family, const Plugin& plugin) {
  if (!plugin.table) return plugin.reason;
  if (lost_to_fork(family.memory)) return kForkAdvice;
  note_use_of(family.memory);
  int32_t count = 0;
  const gemm_core_device_visitor tally = [](void* total, const gemm_core_device_info*) {
    ++*static_cast<int32_t*>(total);
  };
  Message message{"no device"};
  if (plugin.table->list_devices(tally, &count, &message) != GEMM_CORE_OK) return message.text;
  for (int32_t device = 0; device < count; ++device) {
    if (plugin.for_device(device).table->check_device(device, &message) == GEMM_CORE_OK) return "";
  }
  return message.text;
}

}  // namespace

void list_backends(gemm_core_backend_visitor visit, void* context) {
  for (const Family& family : families()) {
    for (const std::string& name : family.backends) {
      const Plugin plugin = load_plugin_if(allowed_backends(), family, name);
      const std::string reason = why_unavailable(family, plugin);
      const gemm_core_backend_info backend{sizeof backend,       name.c_str(),
                                           family.memory,        plugin.table != nullptr,
                                           or_null(plugin.path), or_null(reason)};
      visit(context, &backend);
    }
  }
}

void list_devices(gemm_core_device_visitor visit, void* context) {
  for (const Family& family : families()) {
    for (auto name = family.backends.rbegin(); name != family.backends.rend(); ++name) {
      const PluginTable* table = load_plugin_if(allowed_backends(), family, *name).table;
      if (!table || lost_to_fork(family.memory)) continue;
      note_use_of(family.memory);
      Message reason;  // having no device is no error here; list_backends reports it
      table->list_devices(visit, context, &reason);
      break;
    }
  }
}

void list_runtimes(gemm_core_runtime_visitor visit, void* context) {
  for (const Family& family : families()) {
    if (const auto found = runtime_of(family)) {
      const gemm_core_runtime_info runtime{sizeof runtime, family.memory,
                                           found->library.path.c_str(),
                                           found->library.soname.c_str(), found->origin.c_str()};
      visit(context, &runtime);
    }
  }
}

}  // namespace gemm_core
