// Parses the arguments of a call, borrows its arrays, and allocates its result.
#include "call.hpp"

#include <initializer_list>

#include "visitor_results.hpp"

namespace binding {
namespace {

constexpr const char* kNames[kParameters] = {
    "a",   "b",     "c",    "bias",       "scale_a",   "scale_b",    "scale_out", "amax",
    "out", "alpha", "beta", "activation", "out_dtype", "allow_tf32", "backend",   "stream"};

// Returns the index of a keyword, or kParameters if it is unknown. Keywords in source code are
// interned, so comparing addresses is usually enough.
int parameter_named(PyObject* name) {
  static PyObject* interned[kParameters];
  for (int index = 0; index < kParameters; ++index) {
    if (!interned[index]) interned[index] = PyUnicode_InternFromString(kNames[index]);
    if (interned[index] == name) return index;
  }
  int index = 0;
  while (index < kParameters && PyUnicode_CompareWithASCIIString(name, kNames[index]) != 0) ++index;
  return index;
}

bool is_builtin_number(PyObject* value) { return PyFloat_Check(value) || PyLong_Check(value); }

// Returns whether a scale is a number rather than an array. The result is cached for each type.
bool is_number(PyObject* value) {
  if (is_builtin_number(value)) return true;
  static PyObject* const answers = PyDict_New();
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(value));
  if (PyObject* known = PyDict_GetItem(answers, type)) return known == Py_True;
  const Reference answer(call_hook("is_number_type", "(O)", type));
  if (!answer || PyDict_SetItem(answers, type, answer) != 0) PyErr_Clear();
  return answer == Py_True;
}

PyObject* shape_of(const gemm_core_tensor& tensor) {
  return tuple_of(tensor.ndim, [&](int axis) { return PyLong_FromLongLong(tensor.shape[axis]); });
}

bool read_real(PyObject* value, const char* name, double* result) {
  if (!value) return true;
  const Reference checked(is_builtin_number(value) ? Py_NewRef(value)
                                                   : call_hook("real", "(Os)", value, name));
  if (checked) *result = PyFloat_AsDouble(checked);
  return !PyErr_Occurred();
}

bool read_code(const char* hook, PyObject* value, int32_t* code) {
  const Reference result(call_hook(hook, "(O)", value));
  if (result) *code = PyLong_AsLong(result);
  return result;
}

bool read_activation(PyObject* value, gemm_core_activation* activation) {
  if (!value) return true;
  const auto is = [value](const char* name) {
    return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, name) == 0;
  };
  *activation = is("relu")   ? GEMM_CORE_RELU
                : is("gelu") ? GEMM_CORE_GELU
                             : GEMM_CORE_ACTIVATION_NONE;
  if (*activation || value == Py_None) return true;
  PyErr_Format(PyExc_ValueError, "activation must be None, 'relu' or 'gelu', not %R", value);
  return false;
}

bool read_backend(PyObject* value, const char** backend) {
  if (!value) return true;
  if (value == Py_None || PyUnicode_Check(value)) return PyArg_Parse(value, "z", backend);
  PyErr_Format(PyExc_TypeError, "backend must be a name or None, not %R", value);
  return false;
}

gemm_core_dtype default_result_type(gemm_core_dtype input, bool needs_floats) {
  if (input == GEMM_CORE_INT8) return needs_floats ? GEMM_CORE_FLOAT32 : GEMM_CORE_INT32;
  return input >= GEMM_CORE_FLOAT8_E4M3FN ? GEMM_CORE_BFLOAT16 : input;
}

}  // namespace

bool MatmulCall::take_positional(Py_ssize_t index, PyObject* value) {
  if (index > kB) {
    PyErr_Format(PyExc_TypeError, "%s() takes only a and b as positional arguments", function_);
    return false;
  }
  given_[index] = value;
  return true;
}

bool MatmulCall::take_keyword(PyObject* name, PyObject* value) {
  const int index = parameter_named(name);
  if (index == kParameters || given_[index]) {
    PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", function_,
                 index == kParameters ? "an unexpected keyword" : "multiple values for", name);
    return false;
  }
  // For these parameters None is a value or an error, and does not mean the plan's default.
  const bool keeps_none =
      index <= kB || index == kAlpha || index == kBeta || index == kActivation || index == kBackend;
  if (value != Py_None || keeps_none) given_[index] = value;
  return true;
}

bool MatmulCall::take_vector(PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  for (Py_ssize_t index = 0; index < positional; ++index) {
    if (!take_positional(index, values[index])) return false;
  }
  for (Py_ssize_t index = 0, count = keywords ? PyTuple_Size(keywords) : 0; index < count;
       ++index) {
    if (!take_keyword(PyTuple_GetItem(keywords, index), values[positional + index])) return false;
  }
  return true;
}

bool MatmulCall::take_tuple(PyObject* positional, PyObject* keywords) {
  for (Py_ssize_t index = 0, count = PyTuple_Size(positional); index < count; ++index) {
    if (!take_positional(index, PyTuple_GetItem(positional, index))) return false;
  }
  PyObject *name, *value;
  for (Py_ssize_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &value);) {
    if (!take_keyword(name, value)) return false;
  }
  return true;
}

bool MatmulCall::read_options() {
  if (given_[kAllowTf32]) {
    const int truth = PyObject_IsTrue(given_[kAllowTf32]);
    if (truth < 0) return false;
    options_.allow_tf32 = truth;
  }
  const auto read_scale = [&](Parameter scale, double* number) {
    return !given_[scale] || !is_number(given_[scale]) ||
           read_real(given_[scale], kNames[scale], number);
  };
  return read_real(given_[kAlpha], "alpha", &options_.alpha) &&
         read_real(given_[kBeta], "beta", &options_.beta) &&
         read_scale(kScaleA, &options_.scale_a) && read_scale(kScaleB, &options_.scale_b) &&
         read_activation(given_[kActivation], &options_.activation) &&
         read_backend(given_[kBackend], &options_.backend) &&
         (!given_[kOutDtype] || read_code("dtype_code", given_[kOutDtype], &options_.out_dtype));
}

bool MatmulCall::read_a_and_stream() {
  Operand& a = operands_[kA];
  if (!given_[kStream] && a.borrow_fast(given_[kA], Access::kRead, &no_torch_mode_)) {
    stream_owner_ = &a;
    return a.tensor.memory == GEMM_CORE_HOST || a.current_stream(&args_.stream);
  }
  const Reference handle(
      call_hook("stream_handle", "(OO)", given_[kStream] ? given_[kStream] : Py_None, given_[kA]));
  if (handle) args_.stream = PyLong_AsVoidPtr(handle);
  return handle && read_array(kA, "a", Access::kRead);
}

bool MatmulCall::read_array(Parameter parameter, const char* name, Access access) {
  Operand& operand = operands_[parameter];
  if (operand.borrow_fast(given_[parameter], access, &no_torch_mode_)) {
    if (operand.tensor.memory == GEMM_CORE_HOST || operand.shares_library_with(stream_owner_)) {
      return true;
    }
    void* own_stream = nullptr;
    if (!operand.current_stream(&own_stream)) return false;
    if (own_stream == args_.stream) return true;
  }
  return operand.borrow(given_[parameter], name, access, args_.stream);
}

// Returns the stream on which to allocate, or None for the current one, which saves a lookup.
PyObject* MatmulCall::stream_to_allocate_on() const {
  return given_[kStream] ? PyLong_FromVoidPtr(args_.stream) : Py_NewRef(Py_None);
}

// Borrows `out` if it was given. Otherwise describes the result, and allocates it if asked to.
bool MatmulCall::prepare_out(bool allocate) {
  gemm_core_tensor& out = operands_[kOut].tensor;
  if (given_[kOut]) {
    if (!read_array(kOut, "out", Access::kWrite)) return false;
    if (given_[kOutDtype] && options_.out_dtype != out.dtype) {
      PyErr_SetString(PyExc_ValueError, "out_dtype must be the type of out when both are given");
      return false;
    }
    options_.out_dtype = out.dtype;
    return true;
  }
  const gemm_core_tensor& a = *args_.a;
  if (!options_.out_dtype) {
    const bool needs_floats = given_[kScaleA] || given_[kScaleB] || given_[kScaleOut] ||
                              given_[kAmax] || options_.activation == GEMM_CORE_GELU;
    options_.out_dtype = default_result_type(a.dtype, needs_floats);
  }
  out = {sizeof out, nullptr, options_.out_dtype, a.memory, a.device, 0, result_shape_, nullptr};
  if (!succeeded(gemm_core_result_shape(&a, args_.b, &out.ndim, result_shape_))) return false;
  if (!allocate) return true;

  made_out_.reset(call_hook("allocate", "(ONiN)", given_[kA], shape_of(out), out.dtype,
                            stream_to_allocate_on()));
  given_[kOut] = made_out_;
  // No one else has it yet, so it may be written even if its library calls it immutable.
  return made_out_ && read_array(kOut, "the result", Access::kRead);
}

bool MatmulCall::prepare(bool allocate) {
  if (!given_[kA] || !given_[kB]) {
    PyErr_Format(PyExc_TypeError, "%s() needs the arguments a and b", function_);
    return false;
  }
  if (!read_options() || !read_a_and_stream()) return false;
  static bool has_registered_wheels = false;
  if (operands_[kA].tensor.memory != GEMM_CORE_HOST && !has_registered_wheels) {
    if (!Reference(call_hook("register_wheel_directories", "()"))) return false;
    has_registered_wheels = true;
  }
  if (given_[kScaleOut] && is_number(given_[kScaleOut])) {
    made_scale_out_.reset(
        call_hook("scalar_like", "(OON)", given_[kA], given_[kScaleOut], stream_to_allocate_on()));
    given_[kScaleOut] = made_scale_out_;
    if (!made_scale_out_) return false;
  }
  const gemm_core_tensor** const members[] = {&args_.a,         &args_.b,       &args_.c,
                                              &args_.bias,      &args_.scale_a, &args_.scale_b,
                                              &args_.scale_out, &args_.amax};
  args_.a = &operands_[kA].tensor;
  args_.out = &operands_[kOut].tensor;
  for (int index = kB; index < kOut; ++index) {
    if (!given_[index] || ((index == kScaleA || index == kScaleB) && is_number(given_[index])))
      continue;
    const Access access = index == kAmax ? Access::kWrite : Access::kRead;
    if (!read_array(static_cast<Parameter>(index), kNames[index], access)) return false;
    *members[index] = &operands_[index].tensor;
  }
  args_.struct_size = sizeof args_;
  args_.alpha = options_.alpha * options_.scale_a * options_.scale_b;
  args_.beta = options_.beta;
  args_.activation = options_.activation;
  args_.allow_tf32 = options_.allow_tf32;
  args_.backend = options_.backend;
  if (!prepare_out(allocate)) return false;
  for (const Parameter scale : {kScaleA, kScaleB}) {
    if (!given_[scale] || args_.out->dtype != GEMM_CORE_INT32) continue;
    PyErr_Format(PyExc_ValueError, "%s needs a floating-point out, not int32", kNames[scale]);
    return false;
  }
  return true;
}

PyObject* MatmulCall::explain() const {
  VisitorResults rows;
  const Reference choices(rows.finish(
      without_gil([&] { return gemm_core_explain(&args_, VisitorResults::add_choice, &rows); })));
  return choices ? call_hook("to_explanation", "(O)", choices.get()) : nullptr;
}

PyObject* MatmulCall::run(const gemm_core_plan* plan) {
  if (!prepare(true)) return nullptr;
  VisitorResults rows;
  if (recorder_count > 0) {
    args_.report = VisitorResults::add_choice;
    args_.report_context = &rows;
  }
  const gemm_core_status status = without_gil([&] {
    return plan ? gemm_core_plan_run(plan, &args_, nullptr) : gemm_core_matmul(&args_, nullptr);
  });
  // A call that failed part of the way through may also have written.
  const bool has_started = status != GEMM_CORE_INVALID_ARGUMENT && status != GEMM_CORE_UNSUPPORTED;
  for (const Parameter output : {kOut, kAmax}) {
    if (has_started && !operands_[output].mark_written(given_[output])) return nullptr;
  }
  if (!succeeded(status)) return nullptr;
  if (args_.report) {
    const Reference choices(rows.finish(status));
    if (!choices ||
        !Reference(call_hook("record_call", "(ONNii)", choices.get(), shape_of(*args_.a),
                             shape_of(*args_.b), args_.a->dtype, args_.out->dtype)))
      return nullptr;
  }
  bool needs_wait = false;
  for (const Operand& operand : operands_) needs_wait |= operand.needs_wait;
  if (needs_wait && args_.a->memory != GEMM_CORE_HOST &&
      !Reference(call_hook("wait", "(iiN)", args_.a->memory, args_.a->device,
                           PyLong_FromVoidPtr(args_.stream)))) {
    return nullptr;
  }
  return Py_NewRef(given_[kOut]);
}

}  // namespace binding
