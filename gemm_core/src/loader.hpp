// Finds plugins among the installed files, and opens them on first need.
#pragma once

#include "families.hpp"
#include "runtime.hpp"

namespace gemm_core {

struct Plugin {
  std::string path;                    // empty if there is no file
  const PluginTable* table = nullptr;  // valid for good: plugins are never closed
  std::string reason;                  // why there is no table
};

Plugin load_plugin(const Family& family, const std::string& backend);

// The runtime that the family's plugins use, or would use.
std::optional<Runtime> runtime_of(const Family& family);

}  // namespace gemm_core
