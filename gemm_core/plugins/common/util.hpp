// Helpers for strings, environment variables and paths.
#pragma once

#include <dirent.h>
#include <limits.h>
#include <string.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace gemm_core {

using Strings = std::vector<std::string>;

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline bool contains(const Strings& items, const std::string& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

// Splits text at a separator, dropping empty parts.
inline Strings split(std::string_view text, char separator) {
  Strings parts;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) parts.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

inline std::string join(const Strings& parts, const char* separator) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : separator) + part;
  return text;
}

inline const char* or_null(const std::string& text) {
  return text.empty() ? nullptr : text.c_str();
}

// Returns an environment variable, or "" if it is not set.
inline std::string getenv_string(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

inline std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/')); }
inline std::string file_name_of(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

inline std::string real_path(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) ? resolved : path;
}

// Returns the names in a directory that begin with `prefix`, highest version first. Hidden files
// are left out, and a missing directory counts as empty.
inline Strings list_directory(const std::string& directory, std::string_view prefix) {
  Strings names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory.c_str()), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (entry->d_name[0] != '.' && starts_with(entry->d_name, prefix)) {
      names.emplace_back(entry->d_name);
    }
  }
  std::sort(names.begin(), names.end(), [](const std::string& left, const std::string& right) {
    return strverscmp(left.c_str(), right.c_str()) > 0;
  });
  return names;
}

// Reads a non-negative integer from the first of these environment variables that is set. As in
// PyTorch, a bad value gives a warning and the fallback.
inline size_t getenv_number(std::initializer_list<const char*> names, const char* unit,
                            size_t fallback) {
  for (const char* name : names) {
    const std::string text = getenv_string(name);
    if (text.empty()) continue;
    if (text.size() <= 12 && text.find_first_not_of("0123456789") == std::string::npos) {
      return std::stoull(text);
    }
    std::fprintf(stderr, "gemm-core: %s must be a whole number of %s, not '%s'; using %zu\n", name,
                 unit, text.c_str(), fallback);
    break;
  }
  return fallback;
}

}  // namespace gemm_core
