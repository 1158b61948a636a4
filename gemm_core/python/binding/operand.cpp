#include "operand.hpp"

namespace binding {
namespace {

bool reject(const char* name, const char* rule) {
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

// The quick way for one type of array. Python is asked once, and what it returns is kept for good.
struct Route {
  PyTypeObject* type;
  int by_buffer;
  const dlpack_exchange* exchange;
  PyObject* gradients_are_on;  // PyTorch's function, else None
};

const Route* route_of(PyTypeObject* type) {
  static Route routes[16];
  static size_t count = 0;
  for (size_t index = 0; index < count; ++index) {
    if (routes[index].type == type) return &routes[index];
  }
  Reference answer(call_hook("quick_route", "(O)", type));
  Route route{type, 0, nullptr, nullptr};
  PyObject* capsule;
  if (!answer ||
      !PyArg_ParseTuple(answer, "pOO", &route.by_buffer, &capsule, &route.gradients_are_on)) {
    PyErr_Clear();
    return nullptr;
  }
  if (count == sizeof routes / sizeof route) return nullptr;
  if (PyCapsule_IsValid(capsule, DLPACK_ABI_EXCHANGE_CAPSULE)) {
    auto* exchange = static_cast<const dlpack_exchange*>(
        PyCapsule_GetPointer(capsule, DLPACK_ABI_EXCHANGE_CAPSULE));
    while (exchange && exchange->major != DLPACK_ABI_MAJOR) exchange = exchange->older;
    if (exchange && exchange->describe && exchange->current_stream) route.exchange = exchange;
  }
  answer.release();
  Py_IncRef(reinterpret_cast<PyObject*>(type));
  return &(routes[count++] = route);
}

// A buffer's format cannot name the types of ml_dtypes, so this goes by the array's dtype.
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

// The exchange API passes over two marks on a PyTorch tensor, which the slow way then deals with.
bool is_plain_tensor(PyObject* array, const Route& route, const dlpack_tensor& source) {
  static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
  const Reference needs_gradient(PyObject_GetAttr(array, requires_grad));
  if (!needs_gradient) return false;
  if (needs_gradient != Py_False && !is_false(PyObject_CallNoArgs(route.gradients_are_on)))
    return false;
  // A lazily negated view is the imaginary part of a conjugate, and so has no stride of 1.
  for (int axis = 0; axis < source.ndim; ++axis) {
    if (!source.strides || (source.strides[axis] == 1 && source.shape[axis] > 1)) return true;
  }
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  return is_false(PyObject_CallMethodObjArgs(array, is_neg, nullptr));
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

bool Operand::borrow_quickly(PyObject* array, Access access) {
  const Route* route = route_of(Py_TYPE(array));
  if (!route) return false;
  exchange_ = route->exchange;
  dlpack_tensor source;
  if (route->by_buffer ? borrow_buffer(array, access)
                       : exchange_ && exchange_->describe(array, &source) == 0 &&
                             describe(source) && is_plain_tensor(array, *route, source)) {
    return true;
  }
  PyErr_Clear();  // the slow way has the better message
  release_view();
  return false;
}

bool Operand::current_stream(void** stream) const {
  return exchange_->current_stream(device_type_, tensor.device, stream) == 0;
}

bool Operand::borrow(PyObject* array, const char* name, Access access, void* stream) {
  export_.reset(call_hook("export", "(OsN)", array, name, PyLong_FromVoidPtr(stream)));
  PyObject* capsule;
  int dtype, wait;
  if (!export_ || !PyArg_ParseTuple(export_, "Oip", &capsule, &dtype, &wait)) return false;
  needs_wait = wait;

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
  if (!describe(*source)) return reject(name, "must be in host, ROCm or CUDA memory");
  if (dtype) tensor.dtype = dtype;
  return true;
}

}  // namespace binding
