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

Strings library_directories(const std::string& root) {
  return root.empty() ? Strings{} : Strings{root + "/lib", root + "/lib64"};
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
  return {
      {"wheels", wheel_directories().by_memory[platform.memory]},
      {platform.root_variable, library_directories(getenv_string(platform.root_variable))},
      {platform.default_root, library_directories(platform.default_root)},
      {"system", system_directories()},
  };
}

bool runtime_is_loaded(const Platform& platform) {
  return !loaded_libraries(platform.libraries.front()).empty();
}

Runtime find_runtime(const Platform& platform, const Strings& wanted) {
  const std::string& stem = platform.libraries.front();
  if (const SharedObjects loaded = loaded_libraries(stem); !loaded.empty()) {
    SharedObject library = pick(loaded, wanted);
    return {library, "process", installation_directories(platform, library)};
  }
  Strings searched = {"process"};
  for (const auto& [origin, directories] : installations(platform)) {
    const SharedObjects installed = installed_libraries(directories, stem);
    if (!installed.empty()) return {pick(installed, wanted), origin, directories};
    searched.push_back(origin);
  }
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
