// Stands in for the HIP runtime, so that tests can choose what a GPU is and how it fails.
// The GPU is $STAND_IN_GPU, else the text in a render node. One called "... broken" computes
// nothing.
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kNoDevice = 100, kTargetOffset = 396 };
static char gpu[64];

int hipInit(void) {
  const char* named = getenv("STAND_IN_GPU");
  if (named) return snprintf(gpu, sizeof gpu, "%s", named) < 0;
  const char* visible = getenv("ROCR_VISIBLE_DEVICES");
  const size_t index = visible ? (size_t)atoi(visible) : 0;
  glob_t nodes;
  if (glob("/dev/dri/renderD*", 0, NULL, &nodes) || index >= nodes.gl_pathc) return kNoDevice;
  return !fgets(gpu, sizeof gpu, fopen(nodes.gl_pathv[index], "r"));
}

int hipGetDeviceProperties(char* properties) {
  strcpy(properties, "Stand-in");
  strcpy(properties + kTargetOffset, gpu);
  return 0;
}

int hipModuleLaunchKernel(void* kernel, int blocks_x, int blocks_y, int blocks_z, int threads_x,
                          int threads_y, int threads_z, int shared, void* stream,
                          unsigned*** arguments) {
  if (!strstr(gpu, "broken")) **arguments[0] = **arguments[0] * 3 + 1;
  return 0;
}

int hipMalloc(void** memory, size_t size) { return !(*memory = malloc(size)); }
int hipMemcpyHtoD(void* to, void* from, size_t size) { return !memcpy(to, from, size); }
int hipMemcpyDtoH(void* to, void* from, size_t size) { return !memcpy(to, from, size); }
int hipModuleLoadData(void) { return 0; }
int hipModuleGetFunction(void) { return 0; }
int hiprtcCreateProgram(void) { return 0; }
int hiprtcCompileProgram(void) { return 0; }
int hiprtcGetCodeSize(void) { return 0; }
int hiprtcGetCode(void) { return 0; }
