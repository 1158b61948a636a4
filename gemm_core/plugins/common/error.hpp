// Exceptions inside a library, and their conversion to a status at its boundary.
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

[[noreturn]] inline void reject(const std::string& why) {
  throw Error(GEMM_CORE_INVALID_ARGUMENT, why);
}
[[noreturn]] inline void refuse(const std::string& why) { throw Error(GEMM_CORE_UNSUPPORTED, why); }
[[noreturn]] inline void fail(const std::string& why) { throw Error(GEMM_CORE_FAILED, why); }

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

// The plugin's side of a call through the table.
template <typename Action>
gemm_core_status answer(Message* message, Action action) noexcept {
  const auto report = [message](const char* text) {
    std::snprintf(message->text, sizeof message->text, "%s", text);
  };
  return to_status(report, action);
}

// The caller's side: turns a failure back into an exception.
template <typename Function, typename... Arguments>
void ask(Function function, Arguments... arguments) {
  Message message;
  message.text[0] = '\0';
  const gemm_core_status status = function(arguments..., &message);
  if (status != GEMM_CORE_OK) throw Error(status, message.text);
}

}  // namespace gemm_core
