// The kernel files that rocBLAS and hipBLASLt read at run time. Without those for the GPU, rocBLAS
// aborts the process, so we look where the library will look before we call it.
#pragma once

#include <dlfcn.h>
#include <string.h>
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
    if (const char* const chosen = std::getenv(variable)) {  // an empty one counts
      folders_ = {chosen};
      takes_subfolder_ = library == "rocblas";
      takes_zlib_ = library != "rocblas";
      // rocBLAS 2.47 ignores the subfolder here and 4.4 takes it, so before 4.4 both must do.
      needs_base_ = strverscmp(version.c_str(), "4.4") < 0;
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

  // A library commits to the processor's subfolder as soon as that exists.
  std::string folder_for(const std::string& base, const std::string& processor) const {
    const std::string subfolder = base + "/" + processor;
    return takes_subfolder_ && access(subfolder.c_str(), F_OK) == 0 ? subfolder : base;
  }

  bool has_index(const std::string& folder, const std::string& processor) const {
    for (const std::string& kind : Strings{"_lazy_" + processor, "_" + processor, ""}) {
      const std::string index = folder + "/TensileLibrary" + kind + ".dat";
      if (access(index.c_str(), F_OK) == 0) return can_be_loaded(index);
      if (takes_zlib_ && can_be_loaded(index + ".zlib")) return true;
    }
    return false;
  }

  static bool has_kernels(const std::string& folder, const std::string& processor) {
    for (const char* variant : {"", "-xnack+", "-xnack-"}) {
      if (can_be_loaded(folder + "/Kernels.so-000-" + processor + variant + ".hsaco")) return true;
    }
    return false;
  }

  bool covers(const std::string& processor) const {
    return std::any_of(folders_.begin(), folders_.end(), [&](const std::string& base) {
      const auto serves = [&](const std::string& folder) {
        return has_index(folder, processor) && has_kernels(folder, processor);
      };
      return serves(folder_for(base, processor)) && (!needs_base_ || serves(base));
    });
  }

  Strings folders_;
  bool takes_subfolder_ = true;
  bool needs_base_ = false;
  bool takes_zlib_ = true;  // only recent libraries do, but they alone ship such files
};

}  // namespace gemm_core
