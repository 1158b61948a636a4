#include "loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "log.hpp"
#include "process.hpp"

namespace gemm_core {
namespace {

// Resolved while this library loads: the path may be relative to a folder that the process leaves.
const std::string& installed_root = *new std::string([] {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_plugin), &self);
  return folder_of(real_path(self.dli_fname)) + "/" GEMM_CORE_PLUGIN_FOLDER;
}());

// One file per SDK that the back end was built for, the newest first.
Strings plugin_files(const Family& family, const std::string& backend) {
  const std::string chosen = environment("GEMM_CORE_PLUGIN_PATH");
  const std::string& root = chosen.empty() ? installed_root : chosen;
  Strings files;
  for (const std::string& folder : list_folder(root, family.folder_prefix)) {
    const std::string file = root + "/" + folder + "/libgemm_core_" + backend + "_plugin.so";
    if (access(file.c_str(), F_OK) == 0) files.push_back(file);
  }
  return files;
}

Strings sonames_needed_by_plugins(const Family& family) {
  Strings sonames;
  for (const std::string& backend : family.backends) {
    for (const std::string& file : plugin_files(family, backend)) {
      if (const auto plugin = read_shared_object(file)) {
        sonames.insert(sonames.end(), plugin->needed.begin(), plugin->needed.end());
      }
    }
  }
  return sonames;
}

struct State {
  std::mutex mutex;
  std::map<std::string, Plugin> plugins;
  std::map<gemm_core_memory, Runtime> opened_runtimes;
};

State& state() { return per_process<State>(); }

Runtime choose_runtime(const Family& family) {
  const auto opened = state().opened_runtimes.find(family.memory);
  if (opened != state().opened_runtimes.end()) return opened->second;
  return find_runtime(family, sonames_needed_by_plugins(family));
}

void* open_library(const std::string& path, int binding) {
  void* handle = dlopen(path.c_str(), binding | RTLD_LOCAL);
  if (!handle) refuse(std::string("cannot open ") + dlerror());
  return handle;
}

const PluginTable* open_plugin(const Family& family, const std::string& path) {
  const auto plugin = read_shared_object(path);
  if (!plugin) refuse(path + " is not a whole x86-64 shared library");
  if (!family.libraries.empty()) {
    const Runtime runtime = choose_runtime(family);
    for (const std::string& library : resolve_libraries(family, runtime, *plugin)) {
      open_library(library, RTLD_LAZY);
      state().opened_runtimes.emplace(family.memory, runtime);
    }
  }
  // Bound now, so that a symbol missing from a library is a reason, not a crash at the first call.
  void* entry = dlsym(open_library(path, RTLD_NOW), kPluginEntry);
  if (!entry) refuse(path + " does not export " + kPluginEntry);
  const PluginTable* table = reinterpret_cast<decltype(&gemm_core_plugin)>(entry)();
  if (!table || table->abi_version != kPluginAbiVersion || table->struct_size < sizeof *table) {
    refuse(path + " was built for another version of gemm-core");
  }
  return table;
}

Plugin open_first_that_fits(const Family& family, const std::string& backend) {
  const Strings files = plugin_files(family, backend);
  if (files.empty()) return {"", nullptr, "not built"};
  Strings reasons;
  for (const std::string& file : files) {
    try {
      return {file, open_plugin(family, file), ""};
    } catch (const Error& error) {
      const std::string label = files.size() > 1 ? name_of(folder_of(file)) + ": " : "";
      reasons.push_back(label + error.what());
    }
  }
  return {files.front(), nullptr, join(reasons, "; ")};
}

}  // namespace

Plugin load_plugin(const Family& family, const std::string& backend) {
  const std::lock_guard lock(state().mutex);
  const auto known = state().plugins.find(backend);
  if (known != state().plugins.end()) return known->second;
  Plugin plugin = open_first_that_fits(family, backend);
  // While the process has no runtime, a failure is not final: importing PyTorch may yet bring one.
  plugin.lasting = family.libraries.empty() || runtime_is_loaded(family);
  if (plugin.lasting) state().plugins[backend] = plugin;
  if (plugin.table)
    log_line(Layer::kInfo, "load", "backend=" + backend + " path=" + quoted(plugin.path));
  return plugin;
}

Plugin load_plugin_if(BackendSet allowed, const Family& family, const std::string& backend) {
  if (allows(allowed, backend)) return load_plugin(family, backend);
  const Strings files = plugin_files(family, backend);
  return {files.empty() ? "" : files.front(), nullptr, files.empty() ? "not built" : kExcluded};
}

std::optional<Runtime> runtime_of(const Family& family) {
  if (family.libraries.empty()) return std::nullopt;
  const std::lock_guard lock(state().mutex);
  try {
    return choose_runtime(family);
  } catch (const Error&) {
    return std::nullopt;  // the back ends give the reason
  }
}

}  // namespace gemm_core
