/* Constants of the gemm-core C API. A value never changes; new ones are appended. */
#ifndef GEMM_CORE_TYPES_H
#define GEMM_CORE_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define GEMM_CORE_MAX_DIMS 64

typedef int32_t gemm_core_status;
enum {
  GEMM_CORE_OK = 0,
  GEMM_CORE_INVALID_ARGUMENT = 1,
  GEMM_CORE_UNSUPPORTED = 2, /* the request is valid, but no back end can serve it */
  GEMM_CORE_FAILED = 3,      /* a back end or its library reported an error */
  GEMM_CORE_OUT_OF_MEMORY = 4
};

typedef int32_t gemm_core_dtype;
enum {
  GEMM_CORE_DTYPE_NONE = 0,
  GEMM_CORE_FLOAT32 = 1,
  GEMM_CORE_FLOAT16 = 2,
  GEMM_CORE_BFLOAT16 = 3,
  GEMM_CORE_FLOAT64 = 4,
  GEMM_CORE_INT8 = 5,
  GEMM_CORE_INT32 = 6,
  GEMM_CORE_FLOAT8_E4M3FN = 7,   /* OCP; at most 448 */
  GEMM_CORE_FLOAT8_E5M2 = 8,     /* OCP; at most 57344, and has infinities */
  GEMM_CORE_FLOAT8_E4M3FNUZ = 9, /* at most 240 */
  GEMM_CORE_FLOAT8_E5M2FNUZ = 10 /* at most 57344 */
};

typedef int32_t gemm_core_activation;
enum {
  GEMM_CORE_ACTIVATION_NONE = 0,
  GEMM_CORE_RELU = 1,
  GEMM_CORE_GELU = 2 /* the tanh form */
};

typedef int32_t gemm_core_memory;
enum { GEMM_CORE_HOST = 0, GEMM_CORE_ROCM = 1, GEMM_CORE_CUDA = 2 };

#endif
