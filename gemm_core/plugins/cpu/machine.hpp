// Names the processor and the BLAS, which a tuned choice depends on.
#pragma once

#include <cpuid.h>
#include <dlfcn.h>

#include "common/util.hpp"
#include "cpu/blas.hpp"

namespace gemm_core::cpu {

inline std::string processor_text() {
  constexpr unsigned kFirstBrandLeaf = 0x80000002;
  unsigned brand[13] = {};
  for (unsigned leaf = 0; leaf < 3; ++leaf) {
    unsigned* words = brand + 4 * leaf;
    __get_cpuid(kFirstBrandLeaf + leaf, words, words + 1, words + 2, words + 3);
  }
  return join(split(reinterpret_cast<const char*>(brand), ' '), " ") + " (x86_64)";
}

// OpenBLAS states its version. Any other BLAS has it in the name of its file.
inline std::string blas_text() {
  Dl_info location;
  if (!dladdr(reinterpret_cast<void*>(GEMM_CORE_CBLAS(sgemm)), &location)) return "BLAS";
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(location.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  for (const char* name : {"scipy_openblas_get_config", "openblas_get_config"}) {
    void* const function = library ? dlsym(library.get(), name) : nullptr;
    if (!function) continue;
    Strings words = split(reinterpret_cast<const char* (*)()>(function)(), ' ');
    words.resize(2);
    return join(words, " ");
  }
  return name_of(real_path(location.dli_fname));
}

}  // namespace gemm_core::cpu
