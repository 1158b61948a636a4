// Finds and parses the tuning files, and computes a problem's key in them.
#include "tuning_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "fork_safety.hpp"
#include "plugin_loader.hpp"
#include "tensor.hpp"

namespace gemm_core {
namespace {

constexpr std::string_view kTuningHeader = "gemm-core tuning ", kTuningVersion = "1";
constexpr std::string_view kTuningSuffix = ".tuning";
constexpr off_t kLargestTuningFile = off_t{256} << 20;

// Keys cap the alignment at this. No library needs more, and so an entry also covers array views.
constexpr int32_t kMaxKeyAlignment = 16;

// Returns the files and directories to read, in order.
Strings tuning_search_path() {
  const std::string chosen = getenv_string("GEMM_CORE_TUNING");
  if (!chosen.empty()) return chosen == "none" ? Strings{} : split(chosen, ':');
  std::string data = getenv_string("XDG_DATA_HOME");
  if (!starts_with(data, "/")) data = getenv_string("HOME") + "/.local/share";
  return {data + "/gemm-core", plugin_root() + "/tuning"};
}

Strings tuning_files_at(const std::string& place) {
  struct stat status;
  if (stat(place.c_str(), &status) != 0) return {};
  if (!S_ISDIR(status.st_mode)) return {place};
  Strings files;
  for (const std::string& name : list_directory(place, "")) {
    const size_t stem = name.size() - std::min(name.size(), kTuningSuffix.size());
    if (std::string_view(name).substr(stem) == kTuningSuffix) files.push_back(place + "/" + name);
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string contents_of(const std::string& path) {
  // Without O_NONBLOCK, a pipe of that name would block the first GEMM forever.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) throw_unsupported(std::string("cannot be read: ") + strerror(errno));
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(descriptor, "r"), std::fclose);
  struct stat status;
  if (!file || fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    throw_unsupported("is not a file");
  if (status.st_size > kLargestTuningFile) throw_unsupported("is larger than 256 MiB");
  std::string text(status.st_size, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  return text;
}

// Removes the first line from `text`, and returns it without the blanks at its end.
std::string_view next_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

std::vector<std::string_view> fields_of(std::string_view line) {
  std::vector<std::string_view> fields;
  for (size_t begin = 0; begin <= line.size(); begin += fields.back().size() + 1) {
    fields.push_back(line.substr(begin, line.find('\t', begin) - begin));
  }
  return fields;
}

// Returns zlib's CRC-32 of the text, as eight hex digits.
std::string checksum_of(std::string_view text) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320;
    }
    return table;
  }();
  uint32_t sum = ~0u;
  for (const unsigned char byte : text) sum = kTable[(sum ^ byte) & 0xff] ^ sum >> 8;
  char digits[9];
  std::snprintf(digits, sizeof digits, "%08x", ~sum);
  return digits;
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    bits = bits << 6 | (kDigits.find(digit) & 63);
    if ((count += 6) >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace

Tunings::Tunings() {
  for (const std::string& place : tuning_search_path()) {
    for (const std::string& path : tuning_files_at(place)) {
      try {
        read(path);
      } catch (const Error& error) {
        warn(path, error.what() + std::string(", and is ignored"));
      }
    }
  }
}

void Tunings::read(const std::string& path) {
  const std::string contents = contents_of(path);
  std::string_view text = contents;
  if (starts_with(text, "\xef\xbb\xbf")) text.remove_prefix(3);
  bool has_header = false;
  size_t first_damaged = 0;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = next_line(text);
    if (line.empty() || line[0] == '#') continue;
    if (has_header) {
      if (!parse_line(line, path) && !first_damaged) first_damaged = number;
    } else if (!(has_header = starts_with(line, kTuningHeader))) {
      throw_unsupported("is not a tuning file");
    } else if (line.substr(kTuningHeader.size()) != kTuningVersion) {
      throw_unsupported("has a format that only a later gemm-core knows");
    }
  }
  if (first_damaged) {
    warn(path, "is damaged at line " + std::to_string(first_damaged) +
                   ", and only its undamaged lines are used");
  }
}

// Parses an entry or code line. Returns false if the line is damaged.
bool Tunings::parse_line(std::string_view line, const std::string& path) {
  const size_t last_tab = line.rfind('\t');
  if (last_tab == line.npos) return false;
  if (checksum_of(line.substr(0, last_tab)) != line.substr(last_tab + 1)) return false;
  const auto fields = fields_of(line.substr(0, last_tab));
  const auto field = [&](size_t index) { return std::string(fields[index]); };
  if (fields[0] == "entry" && fields.size() == 9) {
    entries_.emplace(field(1),
                     TuningEntry{field(2), field(3), field(4), field(5), field(6), field(7), path});
  } else if (fields[0] == "code" && fields.size() == 3) {
    encoded_code_.emplace(field(1), field(2));
  } else {
    return false;
  }
  return true;
}

void Tunings::warn(const std::string& path, const std::string& fault) {
  const std::string sentence = "the tuning file " + path + " " + fault;
  dprintf(STDERR_FILENO, "gemm-core: %s\n", sentence.c_str());
  if (first_warning_.empty()) first_warning_ = sentence;
}

std::vector<const TuningEntry*> Tunings::entries_for(const Problem& problem) const {
  std::vector<const TuningEntry*> found;
  if (entries_.empty()) return found;
  for (auto [at, end] = entries_.equal_range(tuning_key(problem)); at != end; ++at) {
    found.push_back(&at->second);
  }
  return found;
}

std::string Tunings::code(const std::string& name) const {
  const auto found = encoded_code_.find(name);
  return found == encoded_code_.end() ? "" : from_base64(found->second);
}

const Tunings& tunings() { return per_process<Tunings>(); }

std::string tuning_key(const Problem& problem) {
  const auto numbers = [](const int64_t* values, int64_t count, const char* separator) {
    std::string text;
    for (int64_t index = 0; index < count; ++index)
      text += std::to_string(values[index]) + separator;
    return text;
  };
  std::string key = platform_of(problem.memory).directory_prefix + " " +
                    numbers(problem.batch_shape, problem.batch_rank, "*") +
                    std::to_string(problem.m) + "x" + std::to_string(problem.n) + "x" +
                    std::to_string(problem.k);
  const auto add_operand = [&](const char* name, const Layout& layout) {
    if (!present(layout)) return;
    key += std::string(" ") + name + "=" + dtype_name(layout.dtype) + ":" +
           numbers(layout.batch_strides, problem.batch_rank, ",") +
           std::to_string(layout.row_stride) + "," + std::to_string(layout.column_stride);
    // Alignment makes no difference on the host.
    if (problem.memory == GEMM_CORE_HOST) return;
    key += ":" + std::to_string(std::min(layout.alignment, kMaxKeyAlignment));
  };
  add_operand("a", problem.a);
  add_operand("b", problem.b);
  add_operand("c", problem.c);
  add_operand("bias", problem.bias);
  add_operand("scale_a", problem.scale_a);
  add_operand("scale_b", problem.scale_b);
  add_operand("out", problem.d);
  if (problem.activation) key += problem.activation == GEMM_CORE_RELU ? " relu" : " gelu";
  if (problem.c_is_d) key += " c_is_out";
  if (problem.has_scale_out) key += " scale_out";
  if (problem.has_amax) key += " amax";
  if (problem.allow_tf32) key += " allow_tf32";
  return key;
}

}  // namespace gemm_core
