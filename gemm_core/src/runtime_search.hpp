// The GPU runtime that this process uses, and the libraries that belong with it.
#pragma once

#include "platforms.hpp"
#include "shared_object.hpp"

namespace gemm_core {

// The folders of one installation. Libraries of different installations are never mixed.
struct Installation {
  std::string origin;
  Strings folders;
};

void add_wheel_folder(const Family& family, const std::string& folder);

// In the order of preference.
std::vector<Installation> installations(const Family& family);

struct Runtime {
  SharedObject library;
  std::string origin;
  Strings folders;  // where its other libraries lie
};

bool runtime_is_loaded(const Family& family);

// The runtime in the process, else the first installed; this opens nothing. Where an installation
// holds several versions, one with a soname in `wanted` is taken. Refuses if there is none.
Runtime find_runtime(const Family& family, const Strings& wanted);

// The vendor libraries to open before the plugin, each after those that it needs. Refuses if one is
// missing, has another soname, or would bring in a second runtime.
Strings resolve_libraries(const Family& family, const Runtime& runtime, const SharedObject& plugin);

}  // namespace gemm_core
