// Parses the settings of a tuned solution, such as "tile=thin parts=4".
#pragma once

#include <initializer_list>
#include <map>

#include "common/error.hpp"
#include "common/util.hpp"

namespace gemm_core {

// The settings, and the optional GPU code, that select one kernel of a back end.
class Solution {
 public:
  Solution() = default;  // the back end's own choice

  explicit Solution(const gemm_core_solution& given) {
    if (given.code) code_ = {static_cast<const char*>(given.code), given.code_size};
    for (const std::string& word : split(given.settings, ' ')) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) throw_unsupported("the setting '" + word + "' has no value");
      values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  // Throws if a setting is not in `names`. It may come from a later gemm-core, and must not be
  // ignored silently.
  void allow_only(std::initializer_list<std::string_view> names) const {
    for (const auto& entry : values_) {
      if (std::find(names.begin(), names.end(), entry.first) != names.end()) continue;
      throw_unsupported("this back end has no setting '" + entry.first + "'");
    }
  }

  bool has(const std::string& name) const { return values_.count(name); }

  std::string text(const std::string& name) const { return has(name) ? values_.at(name) : ""; }

  // Returns an integer setting. Throws if it is missing or out of range.
  int64_t number(const std::string& name, int64_t least, int64_t most) const {
    const std::string value = text(name);
    char* end = nullptr;
    const int64_t result = std::strtoll(value.c_str(), &end, 10);
    if (!value.empty() && !*end && result >= least && result <= most) return result;
    throw_unsupported("the setting " + name + " must be from " + std::to_string(least) + " to " +
                      std::to_string(most) + ", not '" + value + "'");
  }

  // Returns the solution's code object. It is valid only while the plan is being created.
  std::string_view code() const { return code_; }

 private:
  std::map<std::string, std::string> values_;
  std::string_view code_;
};

inline Solution solution_with(const std::string& settings) {
  return Solution({sizeof(gemm_core_solution), settings.c_str(), nullptr, 0});
}

// The device and the library versions. A tuned solution is used only while both are unchanged.
struct TuningEnvironment {
  std::string device, libraries;
};

}  // namespace gemm_core
