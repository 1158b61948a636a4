/* The C API for tuners: lists the solutions (alternative kernels and settings) that a back end
 * has for a problem, and creates plans that use one. A program needs none of this to benefit
 * from `gemm-core tune`. */
#ifndef GEMM_CORE_TUNING_H
#define GEMM_CORE_TUNING_H

#include <gemm_core/gemm_core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One way in which a back end can compute a problem. */
typedef struct gemm_core_solution {
  size_t struct_size;
  const char* settings; /* as listed for this problem, device and library; "" for the default */
  const void* code;     /* NULL, or a kernel that `gemm-core tune` compiled for this problem */
  size_t code_size;
} gemm_core_solution;

/* Describes a plan, with the strings that a tuning file stores for it. */
typedef struct gemm_core_plan_info {
  size_t struct_size;
  const char* problem;
  const char* device;
  const char* libraries;
  const char* backend;
  const char* kernel;
} gemm_core_plan_info;

typedef void (*gemm_core_solution_visitor)(void* context, const gemm_core_solution* solution);
typedef void (*gemm_core_plan_visitor)(void* context, const gemm_core_plan_info* plan);

/* Lists the solutions of args->backend, which is required: its default, then the others, the most
 * promising first. Takes arguments as gemm_core_explain does. */
GEMM_CORE_API gemm_core_status gemm_core_list_solutions(const gemm_core_matmul_args* args,
                                                        gemm_core_solution_visitor visit,
                                                        void* context);

/* Creates a plan for one solution of args->backend, like gemm_core_plan_create. The plan never
 * falls back, and runs only on operands with the same alignment as these. */
GEMM_CORE_API gemm_core_status gemm_core_plan_create_for(const gemm_core_matmul_args* args,
                                                         const gemm_core_solution* solution,
                                                         gemm_core_plan** plan);

/* Calls `visit` once with a description of the plan. */
GEMM_CORE_API gemm_core_status gemm_core_plan_describe(const gemm_core_plan* plan,
                                                       gemm_core_plan_visitor visit, void* context);

#ifdef __cplusplus
}
#endif

#endif
