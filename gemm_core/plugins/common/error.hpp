// The exception type of the core and the plugins, and its conversion to and from a status code.
#pragma once

#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

#include "common/plugin_table.hpp"

namespace gemm_core {

class Error : public std::runtime_error {
 public:
  Error(gemm_core_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  gemm_core_status status() const { return status_; }

 private:
  gemm_core_status status_;
};

// Throws for a mistake in the caller's arguments.
[[noreturn]] inline void throw_invalid(const std::string& why) {
  throw Error(GEMM_CORE_INVALID_ARGUMENT, why);
}
// Throws for a valid problem that this back end can never run. The planner caches this refusal.
[[noreturn]] inline void throw_unsupported(const std::string& why) {
  throw Error(GEMM_CORE_UNSUPPORTED, why);
}
// Throws for a failure that may be temporary, such as an error from a vendor library.
[[noreturn]] inline void throw_failure(const std::string& why) {
  throw Error(GEMM_CORE_FAILED, why);
}

// Runs `action` and returns its status. The message of any exception goes to `report`.
template <typename Report, typename Action>
gemm_core_status to_status(Report report, Action action) noexcept {
  try {
    action();
    return GEMM_CORE_OK;
  } catch (const Error& error) {
    report(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    report("out of host memory");
    return GEMM_CORE_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    report(error.what());
  } catch (...) {
    report("a library threw an unknown exception");
  }
  return GEMM_CORE_FAILED;
}

// Runs the body of a PluginTable function, turning any exception into a status and `message`.
template <typename Action>
gemm_core_status catch_errors(Message* message, Action action) noexcept {
  const auto report = [message](const char* text) {
    std::snprintf(message->text, sizeof message->text, "%s", text);
  };
  return to_status(report, action);
}

// Calls a PluginTable function, and throws an Error if it fails.
template <typename Function, typename... Arguments>
void call_plugin(Function function, Arguments... arguments) {
  Message message;
  message.text[0] = '\0';
  const gemm_core_status status = function(arguments..., &message);
  if (status != GEMM_CORE_OK) throw Error(status, message.text);
}

}  // namespace gemm_core
