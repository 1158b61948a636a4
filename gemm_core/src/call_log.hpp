// Writes the log lines for plans, skipped back ends and calls.
#pragma once

#include "log.hpp"
#include "request.hpp"

namespace gemm_core {

// Returns the problem's sizes and types, as "m=2 n=3 ...".
std::string problem_text(const Problem& problem);

void log_plan(const Problem& problem, const std::string& backend, const PluginTable& table,
              void* plan);
void log_skip(const Problem& problem, const std::string& backend, const std::string& reason);

// Returns whether log_entry (before a run) or log_call (after it) would write anything.
bool logs_calls();
void log_entry(const Problem& problem, const Call& call);
void log_call(const Request& request, const Call& call, const char* backend,
              const std::string& skipped);

}  // namespace gemm_core
