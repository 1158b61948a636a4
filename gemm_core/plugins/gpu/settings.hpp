// Numbers that the user may set in the environment.
#pragma once

#include <cstdio>
#include <initializer_list>

#include "common/util.hpp"

namespace gemm_core {

// As in PyTorch: the first name that is set wins, and a bad value costs only a warning.
inline size_t number_setting(std::initializer_list<const char*> names, const char* unit,
                             size_t fallback) {
  for (const char* name : names) {
    const std::string text = environment(name);
    if (text.empty()) continue;
    if (text.size() <= 12 && text.find_first_not_of("0123456789") == std::string::npos) {
      return std::stoull(text);
    }
    std::fprintf(stderr, "gemm-core: %s must be a whole number of %s, not '%s'; using %zu\n", name,
                 unit, text.c_str(), fallback);
    break;
  }
  return fallback;
}

}  // namespace gemm_core
