// Calls one back end's plugin to plan a problem, or to list its solutions.
#pragma once

#include "common/solution.hpp"
#include "platforms.hpp"

namespace gemm_core {

// One back end's plan for a problem, or its permanent reason for refusing the problem.
struct BackendPlan {
  std::string kernel_name() const;

  const PluginTable* table = nullptr;
  std::unique_ptr<void, void (*)(void*)> plan{nullptr, nullptr};
  std::string reason;
};

// Creates a back end's plan. With a null solution, the back end chooses its own kernel. This and
// the next two throw GEMM_CORE_UNSUPPORTED for a permanent refusal, and another status for a
// failure that may be temporary.
BackendPlan create_backend_plan(const Problem& problem, const std::string& backend,
                                const gemm_core_solution* solution, void* stream);
// Returns the device and the library versions that the back end would use.
TuningEnvironment backend_environment(const Problem& problem, const std::string& backend,
                                      void* stream);
// Calls `visit` with the back end's default solution, and then with all its others.
void list_backend_solutions(const Problem& problem, const std::string& backend, void* stream,
                            gemm_core_solution_visitor visit, void* context);

}  // namespace gemm_core
