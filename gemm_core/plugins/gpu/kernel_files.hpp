// Checks for the kernel files that rocBLAS and hipBLASLt read at run time. rocBLAS aborts the
// process if those for the GPU are missing, so the plugin repeats the library's search before
// calling it.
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
  // Locates the kernel directories: beside the library, unless `variable` names one. `symbol` is
  // any address inside the library.
  KernelFiles(const std::string& library, const char* variable, const void* symbol,
              const std::string& version) {
    if (const char* const chosen = std::getenv(variable)) {  // an empty one counts
      directories_ = {chosen};
      uses_subdirectory_ = library == "rocblas";
      takes_zlib_ = library != "rocblas";
      // rocBLAS 2.47 ignores the subdirectory here and 4.4 uses it, so before 4.4 both must work.
      needs_base_ = strverscmp(version.c_str(), "4.4") < 0;
      return;
    }
    Dl_info location;
    if (!dladdr(symbol, &location)) throw_failure("cannot locate the " + library + " library");
    for (const std::string& file : {real_path(location.dli_fname), {location.dli_fname}}) {
      const std::string root = directory_of(file) + "/" + library + "/";
      directories_.push_back(root + "library");
      // Debian puts all or the start of the version in between.
      for (const std::string& name : list_directory(root, "")) {
        if (starts_with(version + ".", name + "."))
          directories_.push_back(root + name + "/library");
      }
    }
  }

  // Throws unless there are kernels for the target, or for every member of a generic target.
  void require(const std::string& target) const {
    const std::string processor = processor_of(target);
    const Strings members = members_of(processor);
    const auto covered = [this](const std::string& name) { return covers(name); };
    if (covered(processor)) return;
    if (!members.empty() && std::all_of(members.begin(), members.end(), covered)) return;
    throw_unsupported("no " + processor + " kernels");
  }

 private:
  // Returns whether a file is readable and not empty. Slimmed-down container images often keep
  // kernel files as empty files or dangling links.
  static bool can_be_loaded(const std::string& path) {
    struct stat file;
    return stat(path.c_str(), &file) == 0 && file.st_size > 0 && access(path.c_str(), R_OK) == 0;
  }

  // Returns the directory that the library will read: the processor's subdirectory if it exists.
  std::string directory_for(const std::string& base, const std::string& processor) const {
    const std::string subdirectory = base + "/" + processor;
    return uses_subdirectory_ && access(subdirectory.c_str(), F_OK) == 0 ? subdirectory : base;
  }

  bool has_index(const std::string& directory, const std::string& processor) const {
    for (const std::string& kind : Strings{"_lazy_" + processor, "_" + processor, ""}) {
      const std::string index = directory + "/TensileLibrary" + kind + ".dat";
      if (access(index.c_str(), F_OK) == 0) return can_be_loaded(index);
      if (takes_zlib_ && can_be_loaded(index + ".zlib")) return true;
    }
    return false;
  }

  static bool has_kernels(const std::string& directory, const std::string& processor) {
    for (const char* variant : {"", "-xnack+", "-xnack-"}) {
      if (can_be_loaded(directory + "/Kernels.so-000-" + processor + variant + ".hsaco"))
        return true;
    }
    return false;
  }

  bool covers(const std::string& processor) const {
    return std::any_of(directories_.begin(), directories_.end(), [&](const std::string& base) {
      const auto serves = [&](const std::string& directory) {
        return has_index(directory, processor) && has_kernels(directory, processor);
      };
      return serves(directory_for(base, processor)) && (!needs_base_ || serves(base));
    });
  }

  Strings directories_;
  bool uses_subdirectory_ = true;
  bool needs_base_ = false;
  bool takes_zlib_ = true;  // only recent libraries do, but they alone ship such files
};

}  // namespace gemm_core
