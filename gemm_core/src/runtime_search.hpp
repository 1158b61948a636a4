// Finds the HIP or CUDA runtime for this process, and the vendor libraries that belong to it.
#pragma once

#include "platforms.hpp"
#include "shared_object.hpp"

namespace gemm_core {

// The library directories of one installation. Libraries of different installations are never
// mixed.
struct Installation {
  std::string origin;
  Strings directories;
  bool needs_own_plugins = false;  // it only counts if there are plugins for its release
};

// Adds the library directory of a vendor's Python wheel to the search.
void add_wheel_directory(const Platform& platform, const std::string& directory);

// Returns the places to search, in order of preference.
std::vector<Installation> installations(const Platform& platform);

// A runtime library, and where the search found it.
struct Runtime {
  SharedObject library;
  std::string origin;
  Strings directories;  // where the other libraries of its installation are
  std::string release;  // of ROCm or CUDA, such as 10.0; only 7 if no file tells more
};

bool runtime_is_loaded(const Platform& platform);

// Returns the runtime that the process has loaded, or else the first installed one, without opening
// anything. Among several versions in one place, it prefers a release in `releases`, and then a
// soname in `sonames`. Throws if there is none.
Runtime find_runtime(const Platform& platform, const Strings& releases, const Strings& sonames);

// Returns the vendor libraries to open before the plugin, each after its own dependencies. Throws
// if one is missing, has the wrong soname, or would load a second runtime.
Strings resolve_libraries(const Platform& platform, const Runtime& runtime,
                          const SharedObject& plugin);

}  // namespace gemm_core
