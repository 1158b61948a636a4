// Finds the installed plugins, and opens them on first need. Below the plugin root, a plugin is
// SDK/PLUGIN, or SDK/GROUP/PLUGIN if it was built once for each group of architectures.
#pragma once

#include "backend_policy.hpp"
#include "runtime_search.hpp"

namespace gemm_core {

// The plugin files of one back end that one SDK built.
struct PluginBuild {
  std::string directory;  // such as rocm7.2
  Strings files;          // never empty
};

// Returns the directory that holds the plugin directories: gemm-core-0, or GEMM_CORE_PLUGIN_PATH.
std::string plugin_root();

// Returns the installed builds of a back end, the newest SDK's first.
std::vector<PluginBuild> plugin_builds(const Platform& platform, const std::string& backend);

// Sorts builds for a runtime: its own release first, then earlier ones, then later ones. Releases
// share a soname, but a runtime may be unable to read the GPU code of a later release.
void sort_by_fit(std::vector<PluginBuild>& builds, const Platform& platform,
                 const Runtime& runtime);

Strings sonames_needed_by_plugins(const Platform& platform);

// A back end's loaded plugin, or the reason why it did not load.
struct Plugin {
  std::string path;                    // empty if there is no file
  const PluginTable* table = nullptr;  // never dangles: plugins are never closed
  std::string reason;                  // why there is no table
  bool is_permanent = true;            // false if it may load later
  // The table of each group of architectures. `table` starts as the first of them.
  std::vector<const PluginTable*> groups = {};

  // Return a copy whose `table` belongs to the group that has code for this GPU.
  Plugin for_device(int32_t device) const;
  Plugin for_arch(const std::string& arch) const;
};

// Returns a back end's plugin, opening it and its vendor libraries at the first call.
Plugin load_plugin(const Platform& platform, const std::string& backend);

// Like load_plugin, but a back end that is not allowed is only located, never opened.
Plugin load_plugin_if(BackendSet allowed, const Platform& platform, const std::string& backend);

// Returns the runtime that the platform's plugins use or would use, if there is one.
std::optional<Runtime> runtime_of(const Platform& platform);

}  // namespace gemm_core
