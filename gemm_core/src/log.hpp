// The log that GEMM_CORE_LOG_LEVEL, _LOG_MASK and _LOG_FILE set up, when it is first used.
#pragma once

#include <string>

namespace gemm_core {

// The bits are hipBLASLt's. A level turns on that many of the lowest ones.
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

// Whether any of the layers is on.
bool logs(Layer layers);
bool markers_enabled();

// These write a line with the time, the process and the layer, if that layer is on.
void log_line(Layer layer, const char* function, const std::string& text);
void log_error(const char* function, const char* text) noexcept;

void log_bare_line(const std::string& text);

// Each distinct entry is written at exit, with its count.
void count_in_profile(const std::string& entry);

// In double quotes and on one line.
std::string quoted(const std::string& text);

}  // namespace gemm_core
