// A plugin that does as the environment says, for the tests of fallback. SCRIPT_<back end> lists
// faults such as "plan:refuse". With RUNTIME defined, this is a HIP runtime over host memory.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef RUNTIME
extern "C" {
int hipGetDevice(int* device) { return *device = 0; }
int hipSetDevice(int) { return 0; }
int hipMalloc(void** memory, size_t size) { return !(*memory = malloc(size)); }
int hipFree(void* memory) { return free(memory), 0; }
int hipMemcpy(void* to, const void* from, size_t size, int) { return !memcpy(to, from, size); }
int hipStreamSynchronize(void*) { return 0; }
int hipDeviceSynchronize() { return 0; }
}
#else
#include "common/plugin_table.hpp"

namespace {
using namespace gemm_core;

int live_plans = 0, plans_made = 0;

bool scripted(const char* step, const char* fault) {
  char wanted[64];
  snprintf(wanted, sizeof wanted, "%s:%s", step, fault);
  const char* script = getenv("SCRIPT_" BACKEND);
  return script && strstr(script, wanted);
}

gemm_core_status act(const char* step, Message* message) {
  if (scripted(step, "abort")) fputs("last words\n", stderr), abort();
  if (scripted(step, "exit")) puts("last words"), exit(0);
  while (scripted(step, "hang")) pause();
  const bool refuses = scripted(step, "refuse");
  if (!refuses && !scripted(step, "fail")) return GEMM_CORE_OK;
  snprintf(message->text, sizeof message->text, "%s %s", step, refuses ? "refused" : "failed");
  return refuses ? GEMM_CORE_UNSUPPORTED : GEMM_CORE_FAILED;
}

gemm_core_status list_devices(gemm_core_device_visitor visit, void* context, Message*) {
  gemm_core_device_info device{sizeof device, GEMM_CORE_ROCM, 0, "Scripted", "gfx90a"};
  for (; device.index <= scripted("devices", "two"); ++device.index) visit(context, &device);
  return GEMM_CORE_OK;
}

gemm_core_status create_plan(const Problem* problem, const PluginTable*, void*, void** plan,
                             Message* message) {
  __atomic_add_fetch(&plans_made, 1, __ATOMIC_RELAXED);
  if (const auto status = act(problem->device == 1 ? "device1" : "plan", message)) return status;
  __atomic_add_fetch(&live_plans, 1, __ATOMIC_RELAXED);
  *plan = memcpy(malloc(sizeof *problem), problem, sizeof *problem);
  return GEMM_CORE_OK;
}

void destroy_plan(void* plan) {
  __atomic_sub_fetch(&live_plans, 1, __ATOMIC_RELAXED);
  free(plan);
}

// For dense float32 matrices.
gemm_core_status run(void* plan, const Call* call, Message* message) {
  if (const auto status = act("run", message)) return status;
  const int64_t m = static_cast<Problem*>(plan)->m, n = static_cast<Problem*>(plan)->n,
                k = static_cast<Problem*>(plan)->k;
  const auto *a = static_cast<const float*>(call->a), *b = static_cast<const float*>(call->b);
  for (int64_t index = 0; index < m * n; ++index) {
    float sum = scripted(static_cast<Problem*>(plan)->device == 1 ? "device1" : "run", "miscount");
    for (int64_t i = 0; i < k; ++i) sum += a[index / n * k + i] * b[i * n + index % n];
    static_cast<float*>(call->d)[index] = sum;
  }
  return GEMM_CORE_OK;
}

}  // namespace

extern "C" int count_live_plans() { return live_plans; }
extern "C" int count_plans_made() { return plans_made; }

const PluginTable* gemm_core_plugin() {
  static PluginTable table{};
  Message ignored;
  act("open", &ignored);
  table.struct_size = sizeof table;
  table.abi_version = kPluginAbiVersion + scripted("open", "newer");
  table.check_arch = [](const char*, Message* message) { return act("arch", message); };
  table.check_device = [](int32_t, Message* message) { return act("check", message); };
  table.list_devices = list_devices;
  table.create_plan = create_plan;
  table.run = run;
  table.destroy_plan = destroy_plan;
  table.push_range = [](const char* name) { dprintf(STDOUT_FILENO, "push %s\n", name); };
  table.pop_range = [] { dprintf(STDOUT_FILENO, "pop\n"); };
  return &table;
}
#endif
