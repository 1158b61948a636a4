// Loads each allowed plugin, and asks it for its devices.
#include "system_info.hpp"

#include "fork_safety.hpp"
#include "plugin_loader.hpp"

namespace gemm_core {
namespace {

// Returns why the plugin cannot use any device, or "" if it can use one.
std::string why_unavailable(const Platform& platform, const Plugin& plugin) {
  if (!plugin.table) return plugin.reason;
  if (is_unusable_after_fork(platform.memory)) return kForkAdvice;
  record_use_of(platform.memory);
  int32_t count = 0;
  const gemm_core_device_visitor count_device = [](void* total, const gemm_core_device_info*) {
    ++*static_cast<int32_t*>(total);
  };
  Message message{"no device"};
  if (plugin.table->list_devices(count_device, &count, &message) != GEMM_CORE_OK)
    return message.text;
  for (int32_t device = 0; device < count; ++device) {
    if (plugin.for_device(device).table->check_device(device, &message) == GEMM_CORE_OK) return "";
  }
  return message.text;
}

}  // namespace

void list_backends(gemm_core_backend_visitor visit, void* context) {
  for (const Platform& platform : platforms()) {
    for (const std::string& name : platform.backends) {
      const Plugin plugin = load_plugin_if(allowed_backends(), platform, name);
      const std::string reason = why_unavailable(platform, plugin);
      const gemm_core_backend_info backend{sizeof backend,       name.c_str(),
                                           platform.memory,      plugin.table != nullptr,
                                           or_null(plugin.path), or_null(reason)};
      visit(context, &backend);
    }
  }
}

void list_devices(gemm_core_device_visitor visit, void* context) {
  for (const Platform& platform : platforms()) {
    for (auto name = platform.backends.rbegin(); name != platform.backends.rend(); ++name) {
      const PluginTable* table = load_plugin_if(allowed_backends(), platform, *name).table;
      if (!table || is_unusable_after_fork(platform.memory)) continue;
      record_use_of(platform.memory);
      Message reason;  // having no device is no error here; list_backends reports it
      table->list_devices(visit, context, &reason);
      break;
    }
  }
}

void list_runtimes(gemm_core_runtime_visitor visit, void* context) {
  for (const Platform& platform : platforms()) {
    if (const auto found = runtime_of(platform)) {
      const gemm_core_runtime_info runtime{sizeof runtime,
                                           platform.memory,
                                           found->library.path.c_str(),
                                           found->library.soname.c_str(),
                                           found->origin.c_str(),
                                           found->release.c_str()};
      visit(context, &runtime);
    }
  }
}

}  // namespace gemm_core
