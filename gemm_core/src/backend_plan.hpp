// Asks one back end about one problem.
#pragma once

#include "common/solution.hpp"
#include "platforms.hpp"

namespace gemm_core {

// A back end's plan for the problem, or its lasting reason against it.
struct Answer {
  std::string kernel_name() const;

  const PluginTable* table = nullptr;
  std::unique_ptr<void, void (*)(void*)> plan{nullptr, nullptr};
  std::string reason;
};

// These throw: GEMM_CORE_UNSUPPORTED for a lasting refusal, another status for one that may pass.
// Without a solution, the back end makes its own choice.
Answer ask_for_plan(const Problem& problem, const std::string& backend,
                    const gemm_core_solution* solution, void* stream);
Setup ask_for_setup(const Problem& problem, const std::string& backend, void* stream);
void ask_for_solutions(const Problem& problem, const std::string& backend, void* stream,
                       gemm_core_solution_visitor visit, void* context);

}  // namespace gemm_core
