// Searches the process, Python wheels, ROCM_PATH or CUDA_PATH and the system for vendor libraries.
#include "runtime_search.hpp"

#include <link.h>

#include <cstdio>
#include <map>
#include <mutex>

namespace gemm_core {
namespace {

struct WheelDirectories {
  std::mutex mutex;
  std::map<gemm_core_memory, Strings> by_memory;
};

WheelDirectories& wheel_directories() {
  static auto& directories = *new WheelDirectories;
  return directories;
}

// Appends the installations under a root. AMD's newer packages install each release as core-X.Y,
// and only some of them link it from above.
void append_root(const std::string& origin, const std::string& root,
                 std::vector<Installation>& found) {
  if (root.empty()) return found.push_back({origin, {}});
  found.push_back({origin, {root + "/lib", root + "/lib64"}});
  found.push_back({origin, {root + "/core/lib"}});
  for (const std::string& name : list_directory(root, "core-")) {
    found.push_back({origin, {root + "/" + name + "/lib"}});
  }
}

// Returns the 10.0 of "10.0.0-4", the 7 of "7", or "" if the text begins with no number.
std::string major_and_minor(const char* text) {
  char major[10], minor[10];
  const int count = std::sscanf(text, " %9[0-9].%9[0-9]", major, minor);
  if (count < 1) return "";
  return count == 1 ? major : std::string(major) + "." + minor;
}

// Returns the release that .info/version states in the prefix above a library, or "".
std::string stated_release(const std::string& library) {
  const std::string path = directory_of(real_path(directory_of(library))) + "/.info/version";
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  char text[64] = {};
  if (!file || !std::fread(text, 1, sizeof text - 1, file.get())) return "";
  const std::string release = major_and_minor(text);
  return release.find('.') == std::string::npos ? "" : release;
}

// Returns the release that a runtime belongs to. The library's own version only stands in where
// .info/version is missing: ROCm 10.0 has libamdhip64.so.7.15.
std::string release_of(const Platform& platform, const SharedObject& library) {
  const std::string file = real_path(library.path);
  if (platform.memory == GEMM_CORE_ROCM) {
    // In a view that is made of links, as Spack's are, the file is only beside the link.
    for (const std::string& path : {file, library.path}) {
      if (const std::string release = stated_release(path); !release.empty()) return release;
    }
  }
  for (const std::string& name : {file_name_of(file), library.soname}) {
    const size_t at = name.find(".so.");
    if (at != std::string::npos) return major_and_minor(name.c_str() + at + 4);
  }
  return "";
}

// Appends the directories that an ld.so.conf file lists.
void append_ld_so_conf(const std::string& path, Strings& directories) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  char line[PATH_MAX];
  while (file && std::fgets(line, sizeof line, file.get())) {
    if (line[0] == '/') directories.emplace_back(line, strcspn(line, " \t\r\n#"));
  }
}

// Returns the directories that the dynamic loader searches. The loader itself cannot be asked
// without loading the library.
Strings system_directories() {
  Strings directories = split(getenv_string("LD_LIBRARY_PATH"), ':');
  const Strings configs = list_directory("/etc/ld.so.conf.d", "");
  for (auto name = configs.rbegin(); name != configs.rend(); ++name) {
    append_ld_so_conf("/etc/ld.so.conf.d/" + *name, directories);
  }
  append_ld_so_conf("/etc/ld.so.conf", directories);
  directories.insert(directories.end(), {"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"});
  return directories;
}

using SharedObjects = std::vector<SharedObject>;

SharedObjects loaded_libraries(const std::string& stem) {
  Strings paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* target) {
        static_cast<Strings*>(target)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  SharedObjects libraries;
  for (const std::string& path : paths) {
    if (stem_of(file_name_of(path)) != stem) continue;
    // A library whose file has been deleted is still in the process, and must still count.
    libraries.push_back(
        read_shared_object(path).value_or(SharedObject{path, file_name_of(path), {}}));
  }
  return libraries;
}

SharedObjects installed_libraries(const Strings& directories, const std::string& stem) {
  SharedObjects libraries;
  for (const std::string& directory : directories) {
    for (const std::string& name : list_directory(directory, stem + ".so")) {
      const auto library = read_shared_object(directory + "/" + name);
      if (!library) continue;
      // Prefer the link named by the soname: that is the path the dynamic loader would take.
      libraries.push_back(read_shared_object(directory + "/" + library->soname).value_or(*library));
    }
  }
  return libraries;
}

// Returns the first library that has one of the sonames, or else the first library.
SharedObject pick(const SharedObjects& libraries, const Strings& sonames) {
  for (const SharedObject& library : libraries) {
    if (contains(sonames, library.soname)) return library;
  }
  return libraries.front();
}

// Returns the library's own directory, and the others of the installation that it is part of.
Strings installation_directories(const Platform& platform, const SharedObject& library) {
  Strings directories = {directory_of(library.path)};
  const std::string home = real_path(directories.front());
  for (const Installation& installation : installations(platform)) {
    for (const std::string& directory : installation.directories) {
      if (real_path(directory) != home) continue;
      directories.insert(directories.end(), installation.directories.begin(),
                         installation.directories.end());
      return directories;
    }
  }
  return directories;
}

// Returns the library `name` from the process or from the runtime's installation. If it is missing
// or has another soname, throws a message that begins with `need`.
SharedObject find_library(const Platform& platform, const Runtime& runtime, const std::string& name,
                          const std::string& need) {
  const std::string stem = stem_of(name);
  SharedObjects candidates = {runtime.library};
  if (stem != platform.libraries.front()) candidates = loaded_libraries(stem);
  if (candidates.empty()) candidates = installed_libraries(runtime.directories, stem);
  if (candidates.empty())
    throw_unsupported(need + ", which is not installed with " + runtime.library.path);
  SharedObject library = pick(candidates, {name});
  if (!library.has_name(name)) {
    throw_unsupported(need + ", but the " + platform.title + " in use has " + library.soname +
                      " (" + directory_of(library.path) + ")");
  }
  return library;
}

// Appends the vendor libraries that `object` needs to `paths`, depth first.
void resolve_needs(const Platform& platform, const Runtime& runtime, const SharedObject& object,
                   const std::string& subject, Strings& visited, Strings& paths) {
  for (const std::string& name : object.needed) {
    if (!contains(platform.libraries, stem_of(name)) || contains(visited, name)) continue;
    visited.push_back(name);
    const SharedObject library = find_library(platform, runtime, name, subject + "needs " + name);
    resolve_needs(platform, runtime, library, library.soname + " ", visited, paths);
    paths.push_back(library.path);
  }
}

}  // namespace

void add_wheel_directory(const Platform& platform, const std::string& directory) {
  const std::lock_guard lock(wheel_directories().mutex);
  Strings& directories = wheel_directories().by_memory[platform.memory];
  if (!contains(directories, directory)) directories.push_back(directory);
}

std::vector<Installation> installations(const Platform& platform) {
  const std::lock_guard lock(wheel_directories().mutex);
  std::vector<Installation> found = {{"wheels", wheel_directories().by_memory[platform.memory]}};
  append_root(platform.root_variable, getenv_string(platform.root_variable), found);
  append_root(platform.default_root, platform.default_root, found);
  // AMD's older packages install each release as /opt/rocm-X.Y.Z, and link only one of them.
  const std::string parent = directory_of(platform.default_root);
  for (const std::string& name :
       list_directory(parent, file_name_of(platform.default_root) + "-")) {
    found.push_back({platform.default_root, {parent + "/" + name + "/lib"}, true});
  }
  found.push_back({"system", system_directories()});
  return found;
}

bool runtime_is_loaded(const Platform& platform) {
  return !loaded_libraries(platform.libraries.front()).empty();
}

Runtime find_runtime(const Platform& platform, const Strings& releases, const Strings& sonames) {
  const std::string& stem = platform.libraries.front();
  if (const SharedObjects loaded = loaded_libraries(stem); !loaded.empty()) {
    SharedObject library = pick(loaded, sonames);
    return {library, "process", installation_directories(platform, library),
            release_of(platform, library)};
  }
  Strings searched = {"process"};
  std::optional<Runtime> first;
  for (const auto& [origin, directories, needs_own_plugins] : installations(platform)) {
    if (first && first->origin != origin) break;
    if (!contains(searched, origin)) searched.push_back(origin);
    const SharedObjects installed = installed_libraries(directories, stem);
    if (installed.empty()) continue;
    const SharedObject library = pick(installed, sonames);
    // A leftover of another major version must not replace a runtime that some plugin fits.
    const bool first_fits = first && contains(sonames, first->library.soname);
    if (first_fits && library.soname != first->library.soname) continue;
    const Runtime runtime{library, origin, directories, release_of(platform, library)};
    if (contains(releases, runtime.release)) return runtime;
    if (!first && !needs_own_plugins) first = runtime;
  }
  if (first) return *first;
  throw_unsupported("no " + stem + " found (searched: " + join(searched, ", ") + ")");
}

Strings resolve_libraries(const Platform& platform, const Runtime& runtime,
                          const SharedObject& plugin) {
  // The runtime goes first, or a library's RPATH could supply another copy of it.
  Strings visited, paths = {runtime.library.path};
  resolve_needs(platform, runtime, plugin, "", visited, paths);
  return paths;
}

}  // namespace gemm_core
