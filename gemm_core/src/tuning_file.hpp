// Reads the tuning files, once per process. docs/gemm-core/tuning-files.md describes their format.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/problem.hpp"

namespace gemm_core {

struct TuningEntry {
  std::string device, libraries, backend, settings, kernel, code_name, file;
};

// The entries and code objects of all tuning files.
class Tunings {
 public:
  Tunings();

  // Returns the entries for a problem, in the order of the files.
  std::vector<const TuningEntry*> entries_for(const Problem& problem) const;

  // Returns the code object with this name, or "" if no file has an undamaged copy.
  std::string code(const std::string& name) const;

  // Returns the first warning about a damaged or unreadable file, or "".
  const std::string& first_warning() const { return first_warning_; }

 private:
  void read(const std::string& path);
  bool parse_line(std::string_view line, const std::string& path);
  void warn(const std::string& path, const std::string& fault);

  std::multimap<std::string, TuningEntry> entries_;
  std::map<std::string, std::string> encoded_code_;
  std::string first_warning_;
};

const Tunings& tunings();

// Returns the key of a problem in tuning files: one line with everything but the device's index.
std::string tuning_key(const Problem& problem);

}  // namespace gemm_core
