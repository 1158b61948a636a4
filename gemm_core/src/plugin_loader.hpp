// Finds plugins among the installed files, and opens them on first need.
#pragma once

#include "backend_policy.hpp"
#include "runtime_search.hpp"

namespace gemm_core {

// A back end as one SDK built it.
struct PluginBuild {
  std::string folder;  // such as rocm7.2
  Strings files;       // never empty
};

// The folder that holds the plugins' folders.
std::string plugin_root();

// The newest SDK's first.
std::vector<PluginBuild> plugin_builds(const Family& family, const std::string& backend);

// Releases share a soname, but a runtime may not read the GPU code of a later one. So this puts
// the runtime's own release first, then the earlier ones, and the later ones last.
void sort_by_fit(std::vector<PluginBuild>& builds, const Family& family, const Runtime& runtime);

Strings sonames_needed_by_plugins(const Family& family);

struct Plugin {
  std::string path;                    // empty if there is no file
  const PluginTable* table = nullptr;  // valid for good: plugins are never closed
  std::string reason;                  // why there is no table
  bool lasting = true;                 // false if it may load later
  // `table` is the first of these. There are several if each holds the code for some GPUs only.
  std::vector<const PluginTable*> groups = {};

  // With the table of the group that has code for it.
  Plugin for_device(int32_t device) const;
  Plugin for_arch(const std::string& arch) const;
};

Plugin load_plugin(const Family& family, const std::string& backend);

// A plugin that is not allowed is found, but never opened.
Plugin load_plugin_if(BackendSet allowed, const Family& family, const std::string& backend);

// The runtime that the family's plugins use, or would use.
std::optional<Runtime> runtime_of(const Family& family);

}  // namespace gemm_core
