// Lists the plugin files, picks the build that fits the runtime, and opens it with dlopen.
#include "plugin_loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "fork_safety.hpp"
#include "log.hpp"

namespace gemm_core {
namespace {

// The installed plugin root. It is resolved while this library loads, because the library's path
// may be relative and the process may change directory later.
const std::string& installed_root = *new std::string([] {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&plugin_builds), &self);
  return directory_of(real_path(self.dli_fname)) + "/" GEMM_CORE_PLUGIN_FOLDER;
}());

// Returns the file `name` in the directory, or else the files of that name in its subdirectories.
Strings files_named(const std::string& name, const std::string& directory) {
  if (access((directory + "/" + name).c_str(), F_OK) == 0) return {directory + "/" + name};
  Strings files;
  for (const std::string& group : list_directory(directory, "")) {
    const std::string file = directory + "/" + group + "/" + name;
    if (access(file.c_str(), F_OK) == 0) files.push_back(file);
  }
  return files;
}

struct LoadedPlugins {
  std::mutex mutex;
  std::map<std::string, Plugin> plugins;
  std::map<gemm_core_memory, Runtime> opened_runtimes;
};

LoadedPlugins& loaded_plugins() { return per_process<LoadedPlugins>(); }

// Returns the runtime that was already opened for this platform, or else searches for one.
Runtime choose_runtime(const Platform& platform) {
  const auto opened = loaded_plugins().opened_runtimes.find(platform.memory);
  if (opened != loaded_plugins().opened_runtimes.end()) return opened->second;
  Strings releases;
  for (const std::string& directory : list_directory(plugin_root(), platform.directory_prefix)) {
    releases.push_back(directory.substr(platform.directory_prefix.size()));
  }
  return find_runtime(platform, releases, sonames_needed_by_plugins(platform));
}

void* open_library(const std::string& path, int binding) {
  void* handle = dlopen(path.c_str(), binding | RTLD_LOCAL);
  if (!handle) throw_unsupported(std::string("cannot open ") + dlerror());
  return handle;
}

// Opens the vendor libraries that a plugin needs, and then the plugin. Throws with the reason.
const PluginTable* open_plugin(const Platform& platform, const std::string& path) {
  const auto plugin = read_shared_object(path);
  if (!plugin) throw_unsupported(path + " is not a whole x86-64 shared library");
  if (!platform.libraries.empty()) {
    const Runtime runtime = choose_runtime(platform);
    for (const std::string& library : resolve_libraries(platform, runtime, *plugin)) {
      open_library(library, RTLD_LAZY);
      loaded_plugins().opened_runtimes.emplace(platform.memory, runtime);
    }
  }
  // RTLD_NOW reports a symbol that a library lacks here, instead of crashing at the first call.
  void* entry = dlsym(open_library(path, RTLD_NOW), kPluginEntry);
  if (!entry) throw_unsupported(path + " does not export " + kPluginEntry);
  const PluginTable* table = reinterpret_cast<decltype(&gemm_core_plugin)>(entry)();
  if (!table || table->abi_version != kPluginAbiVersion || table->struct_size < sizeof *table) {
    throw_unsupported(path + " was built for another version of gemm-core");
  }
  if (table->check_libraries) call_plugin(table->check_libraries);
  return table;
}

// Opens all files of a build. If one group's file does not open, only that group's GPUs are lost.
Plugin open_build(const Platform& platform, const PluginBuild& build) {
  Plugin plugin{build.files.front(), nullptr, ""};
  for (const std::string& file : build.files) {
    try {
      plugin.groups.push_back(open_plugin(platform, file));
      if (!plugin.table) plugin.path = file;
      plugin.table = plugin.groups.front();
    } catch (const Error& error) {
      if (plugin.reason.empty()) plugin.reason = error.what();
    }
  }
  if (plugin.table) plugin.reason.clear();
  return plugin;
}

// Returns the reason for a back end that has no plugin file. A build with a vendor library's plugin
// always has the built-in kernels too, so those can be missing only if packaged separately.
std::string why_absent(const Platform& platform, const std::string& backend) {
  const auto is_there = [&](const std::string& name) {
    return !plugin_builds(platform, name).empty();
  };
  const bool was_built = backend == platform.backends.back() &&
                         std::any_of(platform.backends.begin(), platform.backends.end(), is_there);
  return was_built ? "not installed: it is in a package of its own" : "not built";
}

// Tries the builds of a back end in the order of sort_by_fit, and returns the first that opens.
Plugin open_first_that_fits(const Platform& platform, const std::string& backend) {
  std::vector<PluginBuild> builds = plugin_builds(platform, backend);
  if (builds.empty()) return {"", nullptr, why_absent(platform, backend)};
  if (builds.size() == 1) return open_build(platform, builds.front());
  try {
    if (!platform.libraries.empty()) sort_by_fit(builds, platform, choose_runtime(platform));
  } catch (const Error& error) {
    return {builds.front().files.front(), nullptr, error.what()};
  }
  Strings reasons;
  for (const PluginBuild& build : builds) {
    const Plugin plugin = open_build(platform, build);
    if (plugin.table) return plugin;
    reasons.push_back(build.directory + ": " + plugin.reason);
  }
  return {builds.front().files.front(), nullptr, join(reasons, "; ")};
}

// Returns the plugin with `table` set to the first group whose `check` accepts the subject.
template <typename Check, typename Subject>
Plugin select_group(Plugin plugin, Check PluginTable::* check, Subject subject) {
  if (plugin.groups.size() < 2) return plugin;
  Message reason;  // unused: if no group accepts, the caller gets the first group's error
  const auto found = std::find_if(
      plugin.groups.begin(), plugin.groups.end(),
      [&](const PluginTable* table) { return (table->*check)(subject, &reason) == GEMM_CORE_OK; });
  if (found != plugin.groups.end()) plugin.table = *found;
  return plugin;
}

}  // namespace

std::string plugin_root() {
  const std::string chosen = getenv_string("GEMM_CORE_PLUGIN_PATH");
  return chosen.empty() ? installed_root : chosen;
}

std::vector<PluginBuild> plugin_builds(const Platform& platform, const std::string& backend) {
  const std::string root = plugin_root();
  std::vector<PluginBuild> builds;
  for (const std::string& directory : list_directory(root, platform.directory_prefix)) {
    Strings files = files_named("libgemm_core_" + backend + "_plugin.so", root + "/" + directory);
    if (!files.empty()) builds.push_back({directory, std::move(files)});
  }
  return builds;
}

void sort_by_fit(std::vector<PluginBuild>& builds, const Platform& platform,
                 const Runtime& runtime) {
  // PyTorch's copy of a runtime has only the 6 of its soname, and counts as the newest 6.x.
  std::string own = platform.directory_prefix + runtime.release;
  if (runtime.release.find('.') == std::string::npos) own += ".999";
  const auto first_fit = std::find_if(builds.begin(), builds.end(), [&](const PluginBuild& build) {
    return strverscmp(build.directory.c_str(), own.c_str()) <= 0;
  });
  std::reverse(builds.begin(), first_fit);
  std::rotate(builds.begin(), first_fit, builds.end());
}

Strings sonames_needed_by_plugins(const Platform& platform) {
  Strings sonames;
  for (const std::string& backend : platform.backends) {
    for (const PluginBuild& build : plugin_builds(platform, backend)) {
      if (const auto plugin = read_shared_object(build.files.front())) {
        sonames.insert(sonames.end(), plugin->needed.begin(), plugin->needed.end());
      }
    }
  }
  return sonames;
}

Plugin Plugin::for_device(int32_t device) const {
  return select_group(*this, &PluginTable::check_device, device);
}

Plugin Plugin::for_arch(const std::string& arch) const {
  return select_group(*this, &PluginTable::check_arch, arch.c_str());
}

Plugin load_plugin(const Platform& platform, const std::string& backend) {
  const std::lock_guard lock(loaded_plugins().mutex);
  const auto known = loaded_plugins().plugins.find(backend);
  if (known != loaded_plugins().plugins.end()) return known->second;
  Plugin plugin = open_first_that_fits(platform, backend);
  // While the process has no runtime, a failure is not final: importing PyTorch may yet bring one.
  plugin.is_permanent = platform.libraries.empty() || runtime_is_loaded(platform);
  if (plugin.is_permanent) loaded_plugins().plugins[backend] = plugin;
  if (plugin.table)
    log_line(Layer::kInfo, "load", "backend=" + backend + " path=" + quoted(plugin.path));
  return plugin;
}

Plugin load_plugin_if(BackendSet allowed, const Platform& platform, const std::string& backend) {
  if (allows(allowed, backend)) return load_plugin(platform, backend);
  const std::vector<PluginBuild> builds = plugin_builds(platform, backend);
  if (builds.empty()) return {"", nullptr, why_absent(platform, backend)};
  return {builds.front().files.front(), nullptr, kExcluded};
}

std::optional<Runtime> runtime_of(const Platform& platform) {
  if (platform.libraries.empty()) return std::nullopt;
  const std::lock_guard lock(loaded_plugins().mutex);
  try {
    return choose_runtime(platform);
  } catch (const Error&) {
    return std::nullopt;  // the back ends give the reason
  }
}

}  // namespace gemm_core
