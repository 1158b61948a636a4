// A fake plugin for the tests of fallback and tuning, controlled by environment variables.
// SCRIPT_<back end> lists faults such as "plan:refuse". With RUNTIME defined, this file is instead
// a fake HIP runtime on host memory.
#include <dlfcn.h>
#include <fcntl.h>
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
int hipLaunchHostFunc(void*, void*, void*) { return 0; }

// Time passes only when a plugin says so, which makes the tuner's measurements exact.
double simulated_microseconds = 0;
int hipEventCreate(double** event) {
  return !(*event = static_cast<double*>(malloc(sizeof **event)));
}
int hipEventRecord(double* event, void*) { return *event = simulated_microseconds, 0; }
int hipEventSynchronize(double*) { return 0; }
int hipEventElapsedTime(float* ms, double* start, double* end) {
  return *ms = (*end - *start) / 1000, 0;
}
}
#else
#include "common/plugin_table.hpp"

namespace {
using namespace gemm_core;

int live_plans = 0, plans_made = 0;

// Returns whether the script lists this fault for this step.
bool scripted(const char* step, const char* fault) {
  char wanted[64];
  snprintf(wanted, sizeof wanted, "%s:%s", step, fault);
  const char* script = getenv("SCRIPT_" BACKEND);
  return script && strstr(script, wanted);
}

// Aborts, exits, hangs, refuses or fails if the script says so for this step.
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
  for (; device.index <= scripted("devices", "two"); ++device.index) {
    if (device.index == 1 && scripted("devices", "unlike")) device.name = "Scripted II";
    visit(context, &device);
  }
  return GEMM_CORE_OK;
}

struct Plan : Problem {
  char settings[64];
};

// Lists the names in SOLUTIONS_<back end>, such as "fast hang". Each solution behaves as it is
// named.
gemm_core_status list_solutions(const Problem*, const PluginTable*, void*,
                                gemm_core_solution_visitor visit, void* context, Message* message) {
  char names[512];
  snprintf(names, sizeof names, "%s", getenv("SOLUTIONS_" BACKEND) ?: "");
  for (const char* name = strtok(names, " "); name; name = strtok(nullptr, " ")) {
    const gemm_core_solution solution{sizeof solution, name, nullptr, 0};
    visit(context, &solution);
  }
  return act("list", message);
}

gemm_core_status describe_setup(int32_t device, void*, Message* name, Message* libraries,
                                Message*) {
  const bool differs = device == 1 && scripted("devices", "unlike");
  snprintf(name->text, sizeof name->text, "Scripted%s (gfx90a, 104 units)", differs ? " II" : "");
  snprintf(libraries->text, sizeof libraries->text, BACKEND " %d",
           1 + scripted("library", "newer"));
  return GEMM_CORE_OK;
}

gemm_core_status name_kernel(void* plan, Message* name) {
  snprintf(name->text, sizeof name->text, "%s kernel %s",
           scripted("library", "renumbered") ? "another" : "the",
           static_cast<Plan*>(plan)->settings);
  return GEMM_CORE_OK;
}

void spend(double microseconds) {
  void* const runtime = dlopen("libamdhip64.so.7", RTLD_LAZY | RTLD_NOLOAD);
  if (runtime) *static_cast<double*>(dlsym(runtime, "simulated_microseconds")) += microseconds;
}

// Behaves as the plan's solution is named, and returns the error to add to the last element.
float act_as_named(const Plan& plan) {
  const auto is = [&](const char* name) { return strncmp(plan.settings, name, strlen(name)) == 0; };
  if (const char* folder = getenv("SCRIPT_TRACE")) {
    char path[512];
    snprintf(path, sizeof path, "%s/%ld-%s-%d-%d", folder, plan.m, plan.settings, plan.device,
             getpid());
    close(creat(path, 0600));
  }
  if (is("abort")) fputs("last words\n", stderr), abort();
  const char* only_m = getenv("SCRIPT_HANG_AT_M");
  while (is("hang") && (!only_m || atoi(only_m) == plan.m)) pause();
  while (is("hog")) memset(malloc(1 << 20), 1, 1 << 20), usleep(1000);
  if (getenv("SOLUTIONS_hipblaslt"))
    spend(is("wrong") ? 100 : is("fast") ? 500 : is("close") ? 995 : is("slow") ? 3000 : 1000);
  return is("wrong");
}

gemm_core_status create_plan(const Problem* problem, const gemm_core_solution* solution,
                             const PluginTable*, void*, void** plan, Message* message) {
  __atomic_add_fetch(&plans_made, 1, __ATOMIC_RELAXED);
  if (const auto status = act(problem->device == 1 ? "device1" : "plan", message)) return status;
  __atomic_add_fetch(&live_plans, 1, __ATOMIC_RELAXED);
  Plan* made = static_cast<Plan*>(*plan = malloc(sizeof(Plan)));
  static_cast<Problem&>(*made) = *problem;
  snprintf(made->settings, sizeof made->settings, "%s", solution ? solution->settings : "");
  return GEMM_CORE_OK;
}

void destroy_plan(void* plan) {
  __atomic_sub_fetch(&live_plans, 1, __ATOMIC_RELAXED);
  free(plan);
}

// Multiplies dense float32 matrices.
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
  static_cast<float*>(call->d)[m * n - 1] += act_as_named(*static_cast<Plan*>(plan));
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
  table.list_solutions = list_solutions;
  table.describe_setup = describe_setup;
  table.name_kernel = name_kernel;
  table.run = run;
  table.destroy_plan = destroy_plan;
  table.push_range = [](const char* name) { dprintf(STDOUT_FILENO, "push %s\n", name); };
  table.pop_range = [] { dprintf(STDOUT_FILENO, "pop\n"); };
  return &table;
}
#endif
