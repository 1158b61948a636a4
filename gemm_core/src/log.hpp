// The log that GEMM_CORE_LOG_LEVEL, GEMM_CORE_LOG_MASK and GEMM_CORE_LOG_FILE configure. The
// variables are read on first use.
#pragma once

#include <string>

namespace gemm_core {

// The kinds of log line, with hipBLASLt's bit values. Level N turns on the N lowest bits.
enum class Layer : unsigned {
  kError = 1,
  kTrace = 2,
  kHints = 4,
  kInfo = 8,
  kApi = 16,
  kBench = 32,
  kProfile = 64,
  kExtendedProfile = 128,
};

constexpr Layer operator|(Layer left, Layer right) {
  return static_cast<Layer>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

// Returns whether any of these layers is on.
bool logs(Layer layers);
bool markers_enabled();

// Write a line prefixed with the time, the process id and the layer, if that layer is on.
void log_line(Layer layer, const char* function, const std::string& text);
void log_error(const char* function, const char* text) noexcept;

// Writes a line with no prefix.
void log_bare_line(const std::string& text);

// Counts one call in the profile. Each distinct entry is written at exit, with its count.
void count_in_profile(const std::string& entry);

// Returns the text in double quotes, escaped and on one line.
std::string quoted(const std::string& text);

}  // namespace gemm_core
