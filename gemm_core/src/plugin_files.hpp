// Where the plugins lie: FOLDER/PLUGIN, or FOLDER/GROUP/PLUGIN for each group of architectures.
#pragma once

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

}  // namespace gemm_core
