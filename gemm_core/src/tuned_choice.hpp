// Turns a problem's entries in the tuning files into a plan, unless all are stale.
#pragma once

#include "backend_plan.hpp"
#include "tuning_file.hpp"

namespace gemm_core {

struct TunedChoice {
  const std::string* backend = nullptr;  // null if no entry serves
  Answer answer;
  std::string kernel;
  std::string note;     // why not
  bool lasting = true;  // false if an entry may yet serve
};

TunedChoice choose_tuned(const Problem& problem, const std::vector<const TuningEntry*>& entries,
                         void* stream);

}  // namespace gemm_core
