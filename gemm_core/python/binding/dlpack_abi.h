/* The parts of DLPack 1.x that the binding reads, declared from its specification because the SDKs
 * ship different versions of the header, or none. A test compares them with the real header. */
#ifndef GEMM_CORE_DLPACK_ABI_H
#define GEMM_CORE_DLPACK_ABI_H

#include <stdint.h>

enum {
  DLPACK_ABI_MAJOR = 1,
  DLPACK_ABI_READ_ONLY = 1, /* bits of dlpack_versioned.flags */
  DLPACK_ABI_IS_COPY = 2,

  DLPACK_ABI_CPU = 1,
  DLPACK_ABI_CUDA = 2,
  DLPACK_ABI_CUDA_HOST = 3,
  DLPACK_ABI_ROCM = 10,
  DLPACK_ABI_ROCM_HOST = 11,
  DLPACK_ABI_CUDA_MANAGED = 13,

  DLPACK_ABI_INT = 0,
  DLPACK_ABI_FLOAT = 2,
  DLPACK_ABI_BFLOAT = 4,
  DLPACK_ABI_E4M3FN = 10,
  DLPACK_ABI_E4M3FNUZ = 11,
  DLPACK_ABI_E5M2 = 12,
  DLPACK_ABI_E5M2FNUZ = 13
};

/* Also the first member of what an unversioned capsule holds. */
typedef struct dlpack_tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_versioned {
  uint32_t major;
  uint32_t minor;
  void* owner;
  void (*deleter)(struct dlpack_versioned*);
  uint64_t flags;
  dlpack_tensor tensor;
} dlpack_versioned;

/* What a type's __dlpack_c_exchange_api__ holds. A function that fails sets a Python exception. */
#define DLPACK_ABI_EXCHANGE_CAPSULE "dlpack_exchange_api"
typedef struct dlpack_exchange {
  uint32_t major;
  uint32_t minor;
  const struct dlpack_exchange* older;
  void (*unused[3])(void);
  int (*describe)(void* array, dlpack_tensor* tensor);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
} dlpack_exchange;

#endif
