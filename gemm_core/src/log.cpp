// Reads the log's settings, and writes its lines and the profile.
#include "log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <map>
#include <mutex>
#include <optional>

#include "fork_safety.hpp"

namespace gemm_core {
namespace {

constexpr unsigned long kHighestLevel = 5;
constexpr size_t kMaxProfileEntries = 65536;

// Returns the decimal or hexadecimal number in an environment variable. Warns about a bad one.
std::optional<unsigned long> number_in(const char* variable) {
  const std::string text = getenv_string(variable);
  if (text.empty()) return std::nullopt;
  char* end = nullptr;
  const unsigned long value = std::strtoul(text.c_str(), &end, starts_with(text, "0x") ? 16 : 10);
  if (*end == '\0' && text[0] != '-') return value;
  dprintf(STDERR_FILENO, "gemm-core: ignoring %s=%s, which must be a whole number\n", variable,
          text.c_str());
  return std::nullopt;
}

// Returns the bits of the enabled layers. As in hipBLASLt, the mask is ignored if a level is set.
unsigned long chosen_layers() {
  if (const auto level = number_in("GEMM_CORE_LOG_LEVEL")) {
    return (1ul << std::min(*level, kHighestLevel)) - 1;
  }
  return number_in("GEMM_CORE_LOG_MASK").value_or(0);
}

int open_log_file() {
  std::string path = getenv_string("GEMM_CORE_LOG_FILE");
  if (path.empty()) return STDERR_FILENO;
  for (size_t at; (at = path.find("%i")) != std::string::npos;) {
    path.replace(at, 2, std::to_string(getpid()));
  }
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file >= 0) return file;
  dprintf(STDERR_FILENO, "gemm-core: logging here, as GEMM_CORE_LOG_FILE=%s cannot be opened: %m\n",
          path.c_str());
  return STDERR_FILENO;
}

struct Log {
  const unsigned long layers = chosen_layers();
  const bool markers = number_in("GEMM_CORE_ENABLE_MARKER").value_or(0) != 0;
  std::mutex mutex;
  int file = -1;  // opened for the first line
  std::map<std::string, uint64_t> profile;
};

void write_line(Log& target, const std::string& text) {
  if (target.file < 0) target.file = open_log_file();
  const std::string line = text + "\n";  // one write, so that processes can share a file
  for (size_t done = 0; done < line.size();) {
    const ssize_t written = write(target.file, line.data() + done, line.size() - done);
    if (written < 0 && errno != EINTR) return;  // a full disk must not fail the GEMM
    done += std::max<ssize_t>(written, 0);
  }
}

std::atomic<bool> has_profile{false};

__attribute__((destructor)) void write_profile() {
  if (!has_profile) return;
  Log& target = per_process<Log>();
  const std::lock_guard lock(target.mutex);
  for (const auto& [entry, count] : target.profile) {
    write_line(target, "- { " + entry + ", call_count: " + std::to_string(count) + " }");
  }
}

}  // namespace

bool logs(Layer layers) { return per_process<Log>().layers & static_cast<unsigned>(layers); }

bool markers_enabled() { return per_process<Log>().markers; }

void log_line(Layer layer, const char* function, const std::string& text) {
  if (!logs(layer)) return;
  static constexpr const char* kLayerNames[] = {"Error", "Trace", "Hints", "Info", "Api"};
  const time_t now = time(nullptr);
  tm local{};
  char stamp[32], prefix[160];
  strftime(stamp, sizeof stamp, "%F %T", localtime_r(&now, &local));
  std::snprintf(prefix, sizeof prefix, "[%s][GEMM_CORE][%d][%s][%s] ", stamp, getpid(),
                kLayerNames[__builtin_ctz(static_cast<unsigned>(layer))], function);
  log_bare_line(prefix + text);
}

void log_error(const char* function, const char* text) noexcept {
  try {
    log_line(Layer::kError, function, text);
  } catch (const std::bad_alloc&) {
    // The caller still gets the error itself.
  }
}

void log_bare_line(const std::string& text) {
  Log& target = per_process<Log>();
  const std::lock_guard lock(target.mutex);
  write_line(target, text);
}

void count_in_profile(const std::string& entry) {
  Log& target = per_process<Log>();
  const std::lock_guard lock(target.mutex);
  const bool fits = target.profile.size() < kMaxProfileEntries || target.profile.count(entry);
  ++target.profile[fits ? entry : "function: others"];
  has_profile = true;
}

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '\n' ? ' ' : letter;
  }
  return result + '"';
}

}  // namespace gemm_core
