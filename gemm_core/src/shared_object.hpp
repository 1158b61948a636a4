// Reads a shared library's soname and dependencies without loading it.
#pragma once

#include <optional>

#include "common/util.hpp"

namespace gemm_core {

struct SharedObject {
  std::string path;
  std::string soname;  // the file's name if it states none
  Strings needed;

  bool has_name(const std::string& name) const {
    return name == soname || name == file_name_of(path);
  }
};

// Reads a library. Returns nothing if it is missing, truncated, or not an x86-64 shared library.
std::optional<SharedObject> read_shared_object(const std::string& path);

// Returns a library's name without version or hash: "librocblas" for librocblas.so.4, and for the
// librocblas-1a2b3c4d.so.4 that auditwheel makes.
inline std::string stem_of(const std::string& name) {
  return name.substr(0, name.find_first_of(".-"));
}

}  // namespace gemm_core
