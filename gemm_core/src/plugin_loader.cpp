#include "plugin_loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "fork_safety.hpp"
#include "log.hpp"

namespace gemm_core {
namespace {

// Resolved while this library loads: the path may be relative to a folder that the process leaves.
const std::string& installed_root = *new std::string([] {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&plugin_builds), &self);
  return folder_of(real_path(self.dli_fname)) + "/" GEMM_CORE_PLUGIN_FOLDER;
}());

Strings files_named(const std::string& name, const std::string& folder) {
  if (access((folder + "/" + name).c_str(), F_OK) == 0) return {folder + "/" + name};
  Strings files;
  for (const std::string& group : list_folder(folder, "")) {
    const std::string file = folder + "/" + group + "/" + name;
    if (access(file.c_str(), F_OK) == 0) files.push_back(file);
  }
  return files;
}

// "6.4.43484" for libamdhip64.so.6.4.43484. PyTorch's copy has only its soname's "6" to offer.
std::string version_of(const SharedObject& library) {
  const auto after_so = [](const std::string& name) {
    const size_t at = name.find(".so.");
    return at == std::string::npos ? "" : name.substr(at + 4);
  };
  const std::string in_name = after_so(name_of(real_path(library.path)));
  return in_name.find('.') != std::string::npos ? in_name : after_so(library.soname) + ".999";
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
  if (table->check_libraries) ask(table->check_libraries);
  return table;
}

// A group's file that does not open costs that group's GPUs only.
Plugin open_build(const Family& family, const PluginBuild& build) {
  Plugin plugin{build.files.front(), nullptr, ""};
  for (const std::string& file : build.files) {
    try {
      plugin.groups.push_back(open_plugin(family, file));
      if (!plugin.table) plugin.path = file;
      plugin.table = plugin.groups.front();
    } catch (const Error& error) {
      if (plugin.reason.empty()) plugin.reason = error.what();
    }
  }
  if (plugin.table) plugin.reason.clear();
  return plugin;
}

// Every build that has a library's plugin has ours too, but it may be packaged apart.
std::string why_absent(const Family& family, const std::string& backend) {
  const auto is_there = [&](const std::string& name) {
    return !plugin_builds(family, name).empty();
  };
  const bool was_built = backend == family.backends.back() &&
                         std::any_of(family.backends.begin(), family.backends.end(), is_there);
  return was_built ? "not installed: it is in a package of its own" : "not built";
}

Plugin open_first_that_fits(const Family& family, const std::string& backend) {
  std::vector<PluginBuild> builds = plugin_builds(family, backend);
  if (builds.empty()) return {"", nullptr, why_absent(family, backend)};
  if (builds.size() == 1) return open_build(family, builds.front());
  try {
    if (!family.libraries.empty()) sort_by_fit(builds, family, choose_runtime(family));
  } catch (const Error& error) {
    return {builds.front().files.front(), nullptr, error.what()};
  }
  Strings reasons;
  for (const PluginBuild& build : builds) {
    const Plugin plugin = open_build(family, build);
    if (plugin.table) return plugin;
    reasons.push_back(build.folder + ": " + plugin.reason);
  }
  return {builds.front().files.front(), nullptr, join(reasons, "; ")};
}

template <typename Check, typename Subject>
Plugin narrowed(Plugin plugin, Check PluginTable::* check, Subject subject) {
  if (plugin.groups.size() < 2) return plugin;
  Message reason;  // if no group takes it, the caller hears this from the first
  const auto found = std::find_if(
      plugin.groups.begin(), plugin.groups.end(),
      [&](const PluginTable* table) { return (table->*check)(subject, &reason) == GEMM_CORE_OK; });
  if (found != plugin.groups.end()) plugin.table = *found;
  return plugin;
}

}  // namespace

std::string plugin_root() {
  const std::string chosen = environment("GEMM_CORE_PLUGIN_PATH");
  return chosen.empty() ? installed_root : chosen;
}

std::vector<PluginBuild> plugin_builds(const Family& family, const std::string& backend) {
  const std::string root = plugin_root();
  std::vector<PluginBuild> builds;
  for (const std::string& folder : list_folder(root, family.folder_prefix)) {
    Strings files = files_named("libgemm_core_" + backend + "_plugin.so", root + "/" + folder);
    if (!files.empty()) builds.push_back({folder, std::move(files)});
  }
  return builds;
}

void sort_by_fit(std::vector<PluginBuild>& builds, const Family& family, const Runtime& runtime) {
  const std::string own = family.folder_prefix + version_of(runtime.library);
  const auto first_fit = std::find_if(builds.begin(), builds.end(), [&](const PluginBuild& build) {
    return strverscmp(build.folder.c_str(), own.c_str()) <= 0;
  });
  std::reverse(builds.begin(), first_fit);
  std::rotate(builds.begin(), first_fit, builds.end());
}

Strings sonames_needed_by_plugins(const Family& family) {
  Strings sonames;
  for (const std::string& backend : family.backends) {
    for (const PluginBuild& build : plugin_builds(family, backend)) {
      if (const auto plugin = read_shared_object(build.files.front())) {
        sonames.insert(sonames.end(), plugin->needed.begin(), plugin->needed.end());
      }
    }
  }
  return sonames;
}

Plugin Plugin::for_device(int32_t device) const {
  return narrowed(*this, &PluginTable::check_device, device);
}

Plugin Plugin::for_arch(const std::string& arch) const {
  return narrowed(*this, &PluginTable::check_arch, arch.c_str());
}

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
  const std::vector<PluginBuild> builds = plugin_builds(family, backend);
  if (builds.empty()) return {"", nullptr, why_absent(family, backend)};
  return {builds.front().files.front(), nullptr, kExcluded};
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
