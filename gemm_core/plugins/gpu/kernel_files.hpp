// The kernel files that rocBLAS and hipBLASLt read at run time. Without those for the GPU, rocBLAS
// aborts the process, so we look where the library will look before we call it.
#pragma once

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.hpp"
#include "gpu/amd_arch.hpp"

namespace gemm_core {

class KernelFiles {
 public:
  // `symbol` is any address inside the library, whose files lie beside it unless `variable` is set.
  KernelFiles(const std::string& library, const char* variable, const void* symbol,
              const std::string& version) {
    if (const std::string chosen = environment(variable); !chosen.empty()) {
      folders_ = {chosen};
      return;
    }
    Dl_info location;
    if (!dladdr(symbol, &location)) fail("cannot locate the " + library + " library");
    for (const std::string& file : {real_path(location.dli_fname), {location.dli_fname}}) {
      const std::string root = folder_of(file) + "/" + library + "/";
      folders_.push_back(root + "library");
      // Debian puts all or the start of the version in between.
      for (const std::string& name : list_folder(root, "")) {
        if (starts_with(version + ".", name + ".")) folders_.push_back(root + name + "/library");
      }
    }
  }

  void require(const std::string& target) const {
    const std::string processor = processor_of(target);
    const Strings members = members_of(processor);
    const auto covered = [this](const std::string& name) { return covers(name); };
    if (covered(processor)) return;
    if (!members.empty() && std::all_of(members.begin(), members.end(), covered)) return;
    refuse("no " + processor + " kernels");
  }

 private:
  // Slimmed-down images often keep such files as empty ones, or as links to nothing.
  static bool can_be_loaded(const std::string& path) {
    struct stat file;
    return stat(path.c_str(), &file) == 0 && file.st_size > 0 && access(path.c_str(), R_OK) == 0;
  }

  bool covers(const std::string& processor) const {
    for (const std::string& base : folders_) {
      for (const std::string& folder : {base + "/" + processor, base}) {
        const Strings files = list_folder(folder, "");
        const auto has = [&](const std::string& prefix) {
          return std::any_of(files.begin(), files.end(), [&](const std::string& file) {
            return starts_with(file, prefix) && can_be_loaded(folder + "/" + file);
          });
        };
        const std::string kernels = "Kernels.so-000-" + processor;
        const bool has_index = has("TensileLibrary_lazy_" + processor + ".") ||
                               has("TensileLibrary_" + processor + ".dat") ||
                               has("TensileLibrary.");
        if (has_index && (has(kernels + ".") || has(kernels + "-"))) return true;
      }
    }
    return false;
  }

  Strings folders_;
};

}  // namespace gemm_core
