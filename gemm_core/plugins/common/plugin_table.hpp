// The ABI between the core library and a plugin. Only C data crosses it, because each side may have
// its own copy of the C++ standard library.
#pragma once

#include <gemm_core/tuning.h>

#include "common/problem.hpp"

namespace gemm_core {

// Appending a member to a size-tagged struct needs no new version; any other change does.
constexpr uint32_t kPluginAbiVersion = 3;
constexpr char kPluginEntry[] = "gemm_core_plugin";

struct Message {
  char text[512];
};

// The functions of a plugin. A function that fails fills in the Message. Each may be called from
// many threads at once.
struct PluginTable {
  size_t struct_size;
  uint32_t abi_version;
  gemm_core_status (*check_arch)(const char* arch, Message*);
  gemm_core_status (*check_device)(int32_t device, Message*);
  gemm_core_status (*list_devices)(gemm_core_device_visitor visit, void* context, Message*);
  // Plans a problem. With a null solution, the back end chooses its own kernel. `kernels` is the
  // plugin with the built-in kernels for this platform, or null if that did not load. `stream`
  // belongs to the call that needs the plan, and may be capturing a graph; the plan must work on
  // all streams. After any failure the core tries the next back end. It caches
  // GEMM_CORE_UNSUPPORTED, and retries at the next call after any other status.
  gemm_core_status (*create_plan)(const Problem*, const gemm_core_solution*,
                                  const PluginTable* kernels, void* stream, void** plan, Message*);
  // Runs a plan. GEMM_CORE_UNSUPPORTED promises that the inputs are intact, and makes the core give
  // this one call to the next back end. Any other failure goes to the caller.
  gemm_core_status (*run)(void* plan, const Call*, Message*);
  // Destroys a plan. May be called while the plan's work is running, and during a graph capture.
  void (*destroy_plan)(void* plan);
  // The next three serve tuning. Their strings are stored in tuning files, and so must not change
  // for as long as a stored solution remains valid.
  gemm_core_status (*list_solutions)(const Problem*, const PluginTable* kernels, void* stream,
                                     gemm_core_solution_visitor visit, void* context, Message*);
  gemm_core_status (*describe_setup)(int32_t device, void* stream, Message* device_text,
                                     Message* libraries, Message*);
  gemm_core_status (*name_kernel)(void* plan, Message* name);
  // Computes d on the current device from `product`, which is a @ b as a dense [batch_count, m, n]
  // array of the sum_type. `product` may be d itself, if d has that type and layout and is not c.
  // amax is raised but not reset, so a problem can be finished in parts. Null in a plugin without
  // device code.
  gemm_core_status (*run_epilogue)(const Problem*, const Call*, const void* product, Message*);
  // The rest may be null. describe_plan says in a few words how the plan computes, for the log.
  gemm_core_status (*describe_plan)(void* plan, Message* description);
  // Open and close a ROCTx or NVTX range around `run`. Called only if the user enabled markers.
  void (*push_range)(const char* name);
  void (*pop_range)();
  // Checks that the vendor libraries have the interface that the plugin was compiled for. It is
  // called first, and after a failure the plugin is never used.
  gemm_core_status (*check_libraries)(Message*);
  // Applies ReLU in place to a row-major, floating-point d with at most one batch axis. It is null
  // exactly if run_epilogue is.
  gemm_core_status (*run_relu)(const Problem*, const Call*, Message*);
};

}  // namespace gemm_core

extern "C" GEMM_CORE_API const gemm_core::PluginTable* gemm_core_plugin();
