// What the log says of plans and calls.
#pragma once

#include "log.hpp"
#include "request.hpp"

namespace gemm_core {

// Sizes and types, as "m=2 n=3 ...".
std::string problem_text(const Problem& problem);

void log_plan(const Problem& problem, const std::string& backend, const PluginTable& table,
              void* plan);
void log_skip(const Problem& problem, const std::string& backend, const std::string& reason);

// Whether the next two write anything: the one before a run, the other after it.
bool logs_calls();
void log_entry(const Problem& problem, const Call& call);
void log_call(const Request& request, const Call& call, const char* backend,
              const std::string& skipped);

}  // namespace gemm_core
