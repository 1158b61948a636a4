// Parses and compares AMD target names, such as "gfx90a:sramecc+:xnack-" and "gfx11-generic".
#pragma once

#include <map>

#include "common/util.hpp"

namespace gemm_core {

inline std::string processor_of(const std::string& target) {
  return target.substr(0, target.find(':'));
}

// Returns the processors that a generic target covers, or none for any other name.
inline Strings members_of(const std::string& processor) {
  static const std::map<std::string, const char*> generic_targets = {
      {"gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"},
      {"gfx9-4-generic", "gfx942 gfx950"},
      {"gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"},
      {"gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"},
      {"gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154"},
      {"gfx11-7-generic", "gfx1170 gfx1171 gfx1172"},
      {"gfx12-generic", "gfx1200 gfx1201"},
      {"gfx12-5-generic", "gfx1250 gfx1251"},
      {"gfx13-generic", "gfx1310"},
  };
  const auto found = generic_targets.find(processor);
  return found == generic_targets.end() ? Strings{} : split(found->second, ' ');
}

// Returns whether code compiled for `built` runs on `target`. A feature that either name leaves out
// matches any setting.
inline bool runs_on(const std::string& built, const std::string& target) {
  const Strings target_parts = split(target, ':');
  for (std::string feature : split(built.substr(processor_of(built).size()), ':')) {
    feature.back() = feature.back() == '+' ? '-' : '+';
    if (contains(target_parts, feature)) return false;
  }
  return processor_of(built) == processor_of(target) ||
         contains(members_of(processor_of(built)), processor_of(target));
}

}  // namespace gemm_core
