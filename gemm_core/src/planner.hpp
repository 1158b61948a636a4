// Chooses the back end for a problem, and remembers the choice.
#pragma once

#include <memory>

#include "families.hpp"

namespace gemm_core {

// The first back end that accepted, and why each one before it did not.
struct Choice {
  struct Skip {
    const char* backend;
    std::string reason;
  };

  void report(gemm_core_choice_visitor visit, void* context) const;

  const char* backend = nullptr;  // null if none accepted
  const PluginTable* table = nullptr;
  std::vector<Skip> skipped;
  bool lasting = true;  // false if a back end failed in a way that may pass
};

class Plan {
 public:
  Plan(const Problem& problem, const std::string& only_backend);

  const Choice& choice() const { return choice_; }
  void run(const Call& call) const;

 private:
  std::unique_ptr<void, void (*)(void*)> backend_plan_{nullptr, nullptr};
  Choice choice_;
};

// From the cache, if it is there. An empty `only_backend` allows all.
std::shared_ptr<const Plan> plan_for(const Problem& problem, const std::string& only_backend);

Choice choose_for_arch(const std::string& arch);

}  // namespace gemm_core
