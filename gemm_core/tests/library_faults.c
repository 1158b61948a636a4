/* A preloaded library that makes calls into the vendor libraries fail, or records them. Macros
 * select which. Functions that ignore their arguments are declared without them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef NO_ANSWER /* as hipBLASLt does, these leave the count unwritten */
int hipblasLtMatmulAlgoGetHeuristic(void) { return 3; }
int cublasLtMatmulAlgoGetHeuristic(void) { return 7; }
#endif

#ifdef REFUSE_FUSED
int hipblasLtMatmul(void) { return 7; }
int cublasLtMatmul(void) { return 15; }
#endif

#ifdef REFUSE_PLAIN
int rocblas_gemm_strided_batched_ex(void) { return 2; }
int cublasGemmStridedBatchedEx(void) { return 15; }
#endif

#if defined(NO_MEMORY) || defined(COUNT_MEMORY)
static int allocate(const char* runtime, const char* name, void** memory, size_t bytes) {
#ifdef NO_MEMORY
  if (bytes >= 16 << 20) return 2;
#else
  dprintf(STDOUT_FILENO, "allocated %zu\n", bytes);
#endif
  int (*real)(void**, size_t) = dlsym(dlopen(runtime, RTLD_LAZY), name);
  return real(memory, bytes);
}
int hipMalloc(void** memory, size_t bytes) { return allocate(RUNTIME, __func__, memory, bytes); }
int cudaMalloc(void** memory, size_t bytes) { return allocate(RUNTIME, __func__, memory, bytes); }
#endif

#ifdef PROFILER
int roctxRangePushA(const char* name) { return dprintf(STDOUT_FILENO, "push %s\n", name); }
int roctxRangePop(void) { return dprintf(STDOUT_FILENO, "pop\n"); }

/* NVTX hands a tool the table of its callbacks; 9 and 11 are those of ranges. */
int InitializeInjectionNvtx2(const void* (*export_table)(unsigned)) {
  const struct {
    size_t size;
    int (*module_table)(int, void****, unsigned*);
  }* callbacks = export_table(1);
  void*** table;
  unsigned size;
  if (!callbacks->module_table(1, &table, &size)) abort();
  *table[9] = roctxRangePushA;
  *table[11] = roctxRangePop;
  return 1;
}
#endif
