#include "runtime_search.hpp"

#include <link.h>

#include <cstdio>
#include <map>
#include <mutex>

namespace gemm_core {
namespace {

struct WheelFolders {
  std::mutex mutex;
  std::map<gemm_core_memory, Strings> by_memory;
};

WheelFolders& wheel_folders() {
  static auto& folders = *new WheelFolders;
  return folders;
}

Strings folders_under(const std::string& root) {
  return root.empty() ? Strings{} : Strings{root + "/lib", root + "/lib64"};
}

void append_configured_folders(const std::string& path, Strings& folders) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  char line[PATH_MAX];
  while (file && std::fgets(line, sizeof line, file.get())) {
    if (line[0] == '/') folders.emplace_back(line, strcspn(line, " \t\r\n#"));
  }
}

// Where the dynamic loader looks. It cannot be asked without loading the library.
Strings system_folders() {
  Strings folders = split(environment("LD_LIBRARY_PATH"), ':');
  const Strings configs = list_folder("/etc/ld.so.conf.d", "");
  for (auto name = configs.rbegin(); name != configs.rend(); ++name) {
    append_configured_folders("/etc/ld.so.conf.d/" + *name, folders);
  }
  append_configured_folders("/etc/ld.so.conf", folders);
  folders.insert(folders.end(), {"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"});
  return folders;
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
    if (stem_of(name_of(path)) != stem) continue;
    // One whose file has gone since is still in the process, and must still count.
    libraries.push_back(read_shared_object(path).value_or(SharedObject{path, name_of(path), {}}));
  }
  return libraries;
}

SharedObjects installed_libraries(const Strings& folders, const std::string& stem) {
  SharedObjects libraries;
  for (const std::string& folder : folders) {
    for (const std::string& name : list_folder(folder, stem + ".so")) {
      const auto library = read_shared_object(folder + "/" + name);
      if (!library) continue;
      // Prefer the link named by the soname: that is the path the dynamic loader would take.
      libraries.push_back(read_shared_object(folder + "/" + library->soname).value_or(*library));
    }
  }
  return libraries;
}

SharedObject pick(const SharedObjects& libraries, const Strings& sonames) {
  for (const SharedObject& library : libraries) {
    if (contains(sonames, library.soname)) return library;
  }
  return libraries.front();
}

// The library's own folder, and the rest of the installation that this is part of.
Strings folders_around(const Family& family, const SharedObject& library) {
  Strings folders = {folder_of(library.path)};
  const std::string home = real_path(folders.front());
  for (const Installation& installation : installations(family)) {
    for (const std::string& folder : installation.folders) {
      if (real_path(folder) != home) continue;
      folders.insert(folders.end(), installation.folders.begin(), installation.folders.end());
      return folders;
    }
  }
  return folders;
}

SharedObject find_library(const Family& family, const Runtime& runtime, const std::string& name,
                          const std::string& need) {
  const std::string stem = stem_of(name);
  SharedObjects candidates = {runtime.library};
  if (stem != family.libraries.front()) candidates = loaded_libraries(stem);
  if (candidates.empty()) candidates = installed_libraries(runtime.folders, stem);
  if (candidates.empty()) refuse(need + ", which is not installed with " + runtime.library.path);
  SharedObject library = pick(candidates, {name});
  if (!library.answers_to(name)) {
    refuse(need + ", but the " + family.title + " in use has " + library.soname + " (" +
           folder_of(library.path) + ")");
  }
  return library;
}

void resolve_needs(const Family& family, const Runtime& runtime, const SharedObject& object,
                   const std::string& subject, Strings& visited, Strings& paths) {
  for (const std::string& name : object.needed) {
    if (!contains(family.libraries, stem_of(name)) || contains(visited, name)) continue;
    visited.push_back(name);
    const SharedObject library = find_library(family, runtime, name, subject + "needs " + name);
    resolve_needs(family, runtime, library, library.soname + " ", visited, paths);
    paths.push_back(library.path);
  }
}

}  // namespace

void add_wheel_folder(const Family& family, const std::string& folder) {
  const std::lock_guard lock(wheel_folders().mutex);
  Strings& folders = wheel_folders().by_memory[family.memory];
  if (!contains(folders, folder)) folders.push_back(folder);
}

std::vector<Installation> installations(const Family& family) {
  const std::lock_guard lock(wheel_folders().mutex);
  return {
      {"wheels", wheel_folders().by_memory[family.memory]},
      {family.root_variable, folders_under(environment(family.root_variable))},
      {family.default_root, folders_under(family.default_root)},
      {"system", system_folders()},
  };
}

bool runtime_is_loaded(const Family& family) {
  return !loaded_libraries(family.libraries.front()).empty();
}

Runtime find_runtime(const Family& family, const Strings& wanted) {
  const std::string& stem = family.libraries.front();
  if (const SharedObjects loaded = loaded_libraries(stem); !loaded.empty()) {
    SharedObject library = pick(loaded, wanted);
    return {library, "process", folders_around(family, library)};
  }
  Strings searched = {"process"};
  for (const auto& [origin, folders] : installations(family)) {
    const SharedObjects installed = installed_libraries(folders, stem);
    if (!installed.empty()) return {pick(installed, wanted), origin, folders};
    searched.push_back(origin);
  }
  refuse("no " + stem + " found (searched: " + join(searched, ", ") + ")");
}

Strings resolve_libraries(const Family& family, const Runtime& runtime,
                          const SharedObject& plugin) {
  // The runtime goes first, or a library's run path could supply another copy of it.
  Strings visited, paths = {runtime.library.path};
  resolve_needs(family, runtime, plugin, "", visited, paths);
  return paths;
}

}  // namespace gemm_core
