// Borrows arrays through DLPack's exchange API, the buffer protocol or __dlpack__.
#include "operand.hpp"

namespace binding {
namespace {

bool set_value_error(const char* name, const char* rule) {
  PyErr_Format(PyExc_ValueError, "%s %s", name, rule);
  return false;
}

struct KnownType {
  gemm_core_dtype dtype;
  uint8_t dlpack_code, bits;
};

constexpr KnownType kKnownTypes[] = {
    {GEMM_CORE_FLOAT32, DLPACK_ABI_FLOAT, 32},
    {GEMM_CORE_FLOAT16, DLPACK_ABI_FLOAT, 16},
    {GEMM_CORE_BFLOAT16, DLPACK_ABI_BFLOAT, 16},
    {GEMM_CORE_FLOAT64, DLPACK_ABI_FLOAT, 64},
    {GEMM_CORE_INT8, DLPACK_ABI_INT, 8},
    {GEMM_CORE_INT32, DLPACK_ABI_INT, 32},
    {GEMM_CORE_FLOAT8_E4M3FN, DLPACK_ABI_E4M3FN, 8},
    {GEMM_CORE_FLOAT8_E5M2, DLPACK_ABI_E5M2, 8},
    {GEMM_CORE_FLOAT8_E4M3FNUZ, DLPACK_ABI_E4M3FNUZ, 8},
    {GEMM_CORE_FLOAT8_E5M2FNUZ, DLPACK_ABI_E5M2FNUZ, 8},
};

gemm_core_dtype dtype_of(const dlpack_tensor& source) {
  for (const KnownType& type : kKnownTypes) {
    if (source.type_code == type.dlpack_code && source.type_bits == type.bits &&
        source.type_lanes == 1) {
      return type.dtype;
    }
  }
  return GEMM_CORE_DTYPE_NONE;  // which the core rejects by name
}

// The fast path for one type of array, as the Python hook describes it.
struct FastPath {
  PyTypeObject* type;
  int by_buffer;
  const dlpack_exchange* exchange;
  // PyTorch's functions, in the hook's order. They are set only if `exchange` is.
  PyObject *is_neg, *is_inference, *gradients_are_on, *inference_is_on, *has_torch_mode,
      *mark_written;
};

// Returns the fast path for a type, or null. The hook is called once per type, and its result is
// kept forever.
const FastPath* fast_path_of(PyTypeObject* type) {
  static FastPath fast_paths[16];
  static size_t count = 0;
  for (size_t index = 0; index < count; ++index) {
    if (fast_paths[index].type == type) return &fast_paths[index];
  }
  Reference answer(call_hook("fast_path", "(O)", type));
  FastPath fast_path{};
  fast_path.type = type;
  PyObject* capsule = nullptr;
  if (!answer || !PyArg_ParseTuple(answer, "p|(OOOOOOO)", &fast_path.by_buffer, &capsule,
                                   &fast_path.is_neg, &fast_path.is_inference,
                                   &fast_path.gradients_are_on, &fast_path.inference_is_on,
                                   &fast_path.has_torch_mode, &fast_path.mark_written)) {
    PyErr_Clear();
    return nullptr;
  }
  if (count == sizeof fast_paths / sizeof fast_path) return nullptr;
  if (PyCapsule_IsValid(capsule, DLPACK_ABI_EXCHANGE_CAPSULE)) {
    auto* exchange = static_cast<const dlpack_exchange*>(
        PyCapsule_GetPointer(capsule, DLPACK_ABI_EXCHANGE_CAPSULE));
    while (exchange && exchange->major != DLPACK_ABI_MAJOR) exchange = exchange->older;
    if (exchange && exchange->describe && exchange->current_stream) fast_path.exchange = exchange;
  }
  answer.release();
  Py_IncRef(reinterpret_cast<PyObject*>(type));
  return &(fast_paths[count++] = fast_path);
}

// Returns a NumPy array's type from its dtype, because a buffer's format cannot name the types of
// ml_dtypes.
gemm_core_dtype numpy_dtype_of(PyObject* array) {
  static PyObject *const name = PyUnicode_InternFromString("dtype"), *const codes = PyDict_New();
  const Reference dtype(PyObject_GetAttr(array, name));
  if (!dtype) return GEMM_CORE_DTYPE_NONE;
  if (PyObject* known = PyDict_GetItem(codes, dtype)) return PyLong_AsLong(known);
  const Reference code(call_hook("numpy_dtype_code", "(O)", dtype.get()));
  const bool usable = code && code != Py_None && PyDict_SetItem(codes, dtype, code) == 0;
  return usable ? PyLong_AsLong(code) : long{GEMM_CORE_DTYPE_NONE};
}

bool is_false(PyObject* result) { return Reference(result) == Py_False; }

PyObject* call_with(PyObject* function, PyObject* argument) {
  return PyObject_CallFunctionObjArgs(function, argument, nullptr);
}

// Returns whether a PyTorch tensor has storage. One with none, or whose storage was freed, gives
// its offset as its address.
bool has_memory(PyObject* array, const gemm_core_tensor& tensor, int element_bits) {
  constexpr uintptr_t kAboveAnyOffset = uintptr_t{1} << 40;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  if (address >= kAboveAnyOffset) return true;
  static PyObject* const name = PyUnicode_InternFromString("storage_offset");
  const Reference offset(PyObject_CallMethodObjArgs(array, name, nullptr));
  return offset && PyLong_AsSize_t(offset) * element_bits / 8 < address;
}

// Returns whether a tensor's memory is all that matters. The exchange API ignores PyTorch's
// gradient, inference and negation flags, so a tensor that needs one of them takes the slow path.
bool is_plain_tensor(PyObject* array, const FastPath& fast_path, Access access) {
  static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
  const Reference needs_gradient(PyObject_GetAttr(array, requires_grad));
  if (!needs_gradient) return false;
  if (needs_gradient != Py_False && !is_false(PyObject_CallNoArgs(fast_path.gradients_are_on)))
    return false;
  if (access == Access::kWrite && !is_false(call_with(fast_path.is_inference, array)) &&
      (PyErr_Occurred() || Reference(PyObject_CallNoArgs(fast_path.inference_is_on)) != Py_True)) {
    return false;
  }
  return is_false(call_with(fast_path.is_neg, array));
}

}  // namespace

bool Operand::describe(const dlpack_tensor& source) {
  void* data =
      reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(source.data) + source.byte_offset);
  tensor = {sizeof tensor, data,         dtype_of(source), GEMM_CORE_HOST, 0,
            source.ndim,   source.shape, source.strides};
  switch (device_type_ = source.device_type) {
    case DLPACK_ABI_CPU:
    case DLPACK_ABI_CUDA_HOST:
    case DLPACK_ABI_ROCM_HOST:
      return true;
    case DLPACK_ABI_CUDA:
    case DLPACK_ABI_CUDA_MANAGED:
    case DLPACK_ABI_ROCM:
      tensor.memory = source.device_type == DLPACK_ABI_ROCM ? GEMM_CORE_ROCM : GEMM_CORE_CUDA;
      tensor.device = source.device_id;
      return true;
    default:
      return false;
  }
}

void Operand::release_view() {
  if (has_view_) PyBuffer_Release(&view_);
  has_view_ = false;
}

bool Operand::borrow_buffer(PyObject* array, Access access) {
  const gemm_core_dtype dtype = numpy_dtype_of(array);
  const int flags = access == Access::kWrite ? PyBUF_STRIDED : PyBUF_STRIDED_RO;
  has_view_ = dtype && PyObject_GetBuffer(array, &view_, flags) == 0;
  if (!has_view_ || view_.ndim > GEMM_CORE_MAX_DIMS) return false;
  for (int axis = 0; axis < view_.ndim; ++axis) {
    if (view_.strides[axis] & (view_.itemsize - 1)) return false;
    strides_[axis] = view_.strides[axis] >> __builtin_ctzl(view_.itemsize);
  }
  tensor = {sizeof tensor, view_.buf, dtype, GEMM_CORE_HOST, 0, view_.ndim, view_.shape, strides_};
  return true;
}

bool Operand::borrow_fast(PyObject* array, Access access, bool* no_torch_mode) {
  const FastPath* fast_path = fast_path_of(Py_TYPE(array));
  if (!fast_path) return false;
  exchange_ = fast_path->exchange;
  if (fast_path->by_buffer && borrow_buffer(array, access)) return true;
  if (exchange_ && !*no_torch_mode)
    *no_torch_mode = is_false(PyObject_CallNoArgs(fast_path->has_torch_mode));
  dlpack_tensor source;
  if (exchange_ && *no_torch_mode && exchange_->describe(array, &source) == 0 && describe(source) &&
      has_memory(array, tensor, source.type_bits) && is_plain_tensor(array, *fast_path, access)) {
    if (access == Access::kWrite) mark_written_ = fast_path->mark_written;
    return true;
  }
  PyErr_Clear();  // the slow path has the better message
  release_view();
  return false;
}

bool Operand::current_stream(void** stream) const {
  return exchange_->current_stream(device_type_, tensor.device, stream) == 0;
}

bool Operand::mark_written(PyObject* array) const {
  return mark_written_ == Py_None || Reference(call_with(mark_written_, array));
}

bool Operand::borrow(PyObject* array, const char* name, Access access, void* stream) {
  export_.reset(call_hook("export", "(OsNi)", array, name, PyLong_FromVoidPtr(stream),
                          access == Access::kWrite));
  PyObject* capsule;
  int dtype, wait;
  if (!export_ || !PyArg_ParseTuple(export_, "OipO", &capsule, &dtype, &wait, &mark_written_)) {
    return false;
  }
  needs_wait = wait;

  const dlpack_tensor* source;
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const auto* versioned =
        static_cast<dlpack_versioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (versioned->major != DLPACK_ABI_MAJOR)
      return set_value_error(name, "must use DLPack version 1");
    if (access == Access::kWrite &&
        versioned->flags & (DLPACK_ABI_READ_ONLY | DLPACK_ABI_IS_COPY)) {
      return set_value_error(name, "must be writable");
    }
    source = &versioned->tensor;
  } else if (PyCapsule_IsValid(capsule, "dltensor")) {
    source = static_cast<dlpack_tensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  } else {
    return set_value_error(name, "must return a DLPack capsule from __dlpack__");
  }
  if (!describe(*source)) return set_value_error(name, "must be in host, ROCm or CUDA memory");
  if (dtype) tensor.dtype = dtype;
  return true;
}

}  // namespace binding
