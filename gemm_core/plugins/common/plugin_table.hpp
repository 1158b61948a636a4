// The boundary between the core and a plugin. Only C data crosses it: each side may have its own
// copy of the C++ library.
#pragma once

#include <gemm_core/gemm_core.h>

#include "common/problem.hpp"

namespace gemm_core {

// Appending a member to a size-tagged struct needs no new version; any other change does.
constexpr uint32_t kPluginAbiVersion = 1;
constexpr char kPluginEntry[] = "gemm_core_plugin";

struct Message {
  char text[512];
};

// A function that fails fills in the message. GEMM_CORE_UNSUPPORTED is a lasting refusal, which
// the core may cache; after any other status it asks again next time.
struct PluginTable {
  size_t struct_size;
  uint32_t abi_version;
  gemm_core_status (*check_arch)(const char* arch, Message*);
  gemm_core_status (*check_device)(int32_t device, Message*);
  gemm_core_status (*list_devices)(gemm_core_device_visitor visit, void* context, Message*);
  // `kernels` is the plugin with our device code for this memory, or null if that did not load.
  gemm_core_status (*create_plan)(const Problem*, const PluginTable* kernels, void** plan,
                                  Message*);
  gemm_core_status (*run)(void* plan, const Call*, Message*);
  void (*destroy_plan)(void* plan);
  // Finishes d from a dense fp32 a @ b. Null in plugins without device code.
  gemm_core_status (*run_epilogue)(const Problem*, const Call*, const float* product, Message*);
};

}  // namespace gemm_core

extern "C" GEMM_CORE_API const gemm_core::PluginTable* gemm_core_plugin();
