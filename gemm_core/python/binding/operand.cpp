// From DLPack capsules to the tensors of the C API.
#include "binding.hpp"
#include "dlpack_abi.h"

namespace binding {
namespace {

bool reject(const char* name, const char* rule) {
  PyErr_Format(PyExc_ValueError, "%s %s", name, rule);
  return false;
}

gemm_core_dtype dtype_of(const dlpack_tensor& source) {
  const auto is = [&](int code, int bits) {
    return source.type_code == code && source.type_bits == bits && source.type_lanes == 1;
  };
  if (is(DLPACK_ABI_FLOAT, 32)) return GEMM_CORE_FLOAT32;
  if (is(DLPACK_ABI_FLOAT, 16)) return GEMM_CORE_FLOAT16;
  if (is(DLPACK_ABI_BFLOAT, 16)) return GEMM_CORE_BFLOAT16;
  return GEMM_CORE_DTYPE_NONE;  // which the core rejects by name
}

bool read_memory(const dlpack_tensor& source, gemm_core_tensor* tensor) {
  switch (source.device_type) {
    case DLPACK_ABI_CPU:
    case DLPACK_ABI_CUDA_HOST:
    case DLPACK_ABI_ROCM_HOST:
      tensor->memory = GEMM_CORE_HOST;
      return true;
    case DLPACK_ABI_CUDA:
    case DLPACK_ABI_CUDA_MANAGED:
    case DLPACK_ABI_ROCM:
      tensor->memory = source.device_type == DLPACK_ABI_ROCM ? GEMM_CORE_ROCM : GEMM_CORE_CUDA;
      tensor->device = source.device_id;
      return true;
    default:
      return false;
  }
}

}  // namespace

bool read_operand(PyObject* operand, const char* name, Access access, gemm_core_tensor* tensor) {
  PyObject* capsule;
  int dtype;
  if (!PyArg_Parse(operand, "(Oi)", &capsule, &dtype)) return false;

  const dlpack_tensor* source;
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const auto* versioned =
        static_cast<dlpack_versioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (versioned->major != DLPACK_ABI_MAJOR) return reject(name, "must use DLPack version 1");
    if (access == Access::kWrite &&
        versioned->flags & (DLPACK_ABI_READ_ONLY | DLPACK_ABI_IS_COPY)) {
      return reject(name, "must be writable");
    }
    source = &versioned->tensor;
  } else if (PyCapsule_IsValid(capsule, "dltensor")) {
    source = static_cast<dlpack_tensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  } else {
    return reject(name, "must return a DLPack capsule from __dlpack__");
  }

  *tensor = {};
  tensor->struct_size = sizeof *tensor;
  tensor->data = static_cast<char*>(source->data) + source->byte_offset;
  tensor->dtype = dtype ? dtype : dtype_of(*source);
  tensor->ndim = source->ndim;
  tensor->shape = source->shape;
  tensor->strides = source->strides;
  return read_memory(*source, tensor) || reject(name, "must be in host, ROCm or CUDA memory");
}

}  // namespace binding
