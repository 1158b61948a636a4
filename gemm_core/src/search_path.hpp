// The places where a vendor's libraries may be installed.
#pragma once

#include "platforms.hpp"

namespace gemm_core {

// The folders of one installation. Libraries of different installations are never mixed.
struct Installation {
  std::string origin;
  Strings folders;
};

void add_wheel_folder(const Family& family, const std::string& folder);

// In the order of preference.
std::vector<Installation> installations(const Family& family);

}  // namespace gemm_core
