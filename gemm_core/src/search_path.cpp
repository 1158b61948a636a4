#include "search_path.hpp"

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

}  // namespace gemm_core
