/* Compiles only if the declarations in dlpack_abi.h agree with the real DLPack header. */
#include DLPACK_HEADER
#include <stddef.h>

#include "dlpack_abi.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_MEMBER(Ours, ours, Theirs, theirs)         \
  SAME(offsetof(Ours, ours), offsetof(Theirs, theirs)); \
  SAME(sizeof(((Ours*)0)->ours), sizeof(((Theirs*)0)->theirs))

SAME(sizeof(dlpack_tensor), sizeof(DLTensor));
SAME_MEMBER(dlpack_tensor, data, DLTensor, data);
SAME_MEMBER(dlpack_tensor, device_type, DLTensor, device.device_type);
SAME_MEMBER(dlpack_tensor, device_id, DLTensor, device.device_id);
SAME_MEMBER(dlpack_tensor, ndim, DLTensor, ndim);
SAME_MEMBER(dlpack_tensor, type_code, DLTensor, dtype.code);
SAME_MEMBER(dlpack_tensor, type_bits, DLTensor, dtype.bits);
SAME_MEMBER(dlpack_tensor, type_lanes, DLTensor, dtype.lanes);
SAME_MEMBER(dlpack_tensor, shape, DLTensor, shape);
SAME_MEMBER(dlpack_tensor, strides, DLTensor, strides);
SAME_MEMBER(dlpack_tensor, byte_offset, DLTensor, byte_offset);
SAME(0, offsetof(DLManagedTensor, dl_tensor));

SAME(DLPACK_ABI_CPU, kDLCPU);
SAME(DLPACK_ABI_CUDA, kDLCUDA);
SAME(DLPACK_ABI_CUDA_HOST, kDLCUDAHost);
SAME(DLPACK_ABI_ROCM, kDLROCM);
SAME(DLPACK_ABI_ROCM_HOST, kDLROCMHost);
SAME(DLPACK_ABI_CUDA_MANAGED, kDLCUDAManaged);
SAME(DLPACK_ABI_INT, kDLInt);
SAME(DLPACK_ABI_FLOAT, kDLFloat);
SAME(DLPACK_ABI_BFLOAT, kDLBfloat);

#ifdef DLPACK_MAJOR_VERSION /* headers before 1.0 have no versioned tensor */
SAME(DLPACK_ABI_MAJOR, DLPACK_MAJOR_VERSION);
SAME(DLPACK_ABI_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME(DLPACK_ABI_IS_COPY, DLPACK_FLAG_BITMASK_IS_COPIED);
SAME(sizeof(dlpack_versioned), sizeof(struct DLManagedTensorVersioned));
SAME_MEMBER(dlpack_versioned, major, struct DLManagedTensorVersioned, version.major);
SAME_MEMBER(dlpack_versioned, flags, struct DLManagedTensorVersioned, flags);
SAME_MEMBER(dlpack_versioned, tensor, struct DLManagedTensorVersioned, dl_tensor);
#endif

#if DLPACK_MINOR_VERSION >= 3
SAME(DLPACK_ABI_E4M3FN, kDLFloat8_e4m3fn);
SAME(DLPACK_ABI_E4M3FNUZ, kDLFloat8_e4m3fnuz);
SAME(DLPACK_ABI_E5M2, kDLFloat8_e5m2);
SAME(DLPACK_ABI_E5M2FNUZ, kDLFloat8_e5m2fnuz);
SAME(sizeof(dlpack_exchange), sizeof(DLPackExchangeAPI));
SAME_MEMBER(dlpack_exchange, major, DLPackExchangeAPI, header.version.major);
SAME_MEMBER(dlpack_exchange, older, DLPackExchangeAPI, header.prev_api);
SAME_MEMBER(dlpack_exchange, describe, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME_MEMBER(dlpack_exchange, current_stream, DLPackExchangeAPI, current_work_stream);
#endif
