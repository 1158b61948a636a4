// A back end's reading of a solution's settings: words such as "tile=thin parts=4".
#pragma once

#include <initializer_list>
#include <map>

#include "common/error.hpp"
#include "common/util.hpp"

namespace gemm_core {

class Solution {
 public:
  Solution() = default;  // the back end's own choice

  explicit Solution(const gemm_core_solution& given) {
    if (given.code) code_ = {static_cast<const char*>(given.code), given.code_size};
    for (const std::string& word : split(given.settings, ' ')) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) refuse("the setting '" + word + "' has no value");
      values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  // An unknown setting may be a later gemm-core's, and must not be dropped in silence.
  void allow_only(std::initializer_list<std::string_view> names) const {
    for (const auto& entry : values_) {
      if (std::find(names.begin(), names.end(), entry.first) != names.end()) continue;
      refuse("this back end has no setting '" + entry.first + "'");
    }
  }

  bool has(const std::string& name) const { return values_.count(name); }

  std::string text(const std::string& name) const { return has(name) ? values_.at(name) : ""; }

  int64_t number(const std::string& name, int64_t least, int64_t most) const {
    const std::string value = text(name);
    char* end = nullptr;
    const int64_t result = std::strtoll(value.c_str(), &end, 10);
    if (!value.empty() && !*end && result >= least && result <= most) return result;
    refuse("the setting " + name + " must be from " + std::to_string(least) + " to " +
           std::to_string(most) + ", not '" + value + "'");
  }

  // Valid only while the plan is being made.
  std::string_view code() const { return code_; }

 private:
  std::map<std::string, std::string> values_;
  std::string_view code_;
};

inline Solution solution_with(const std::string& settings) {
  return Solution({sizeof(gemm_core_solution), settings.c_str(), nullptr, 0});
}

// What must not have changed for a tuned solution to be used.
struct Setup {
  std::string device, libraries;
};

}  // namespace gemm_core
