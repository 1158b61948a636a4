// The functions that take operands.
#include "binding.hpp"

namespace binding {
namespace {

// The arguments of matmul() and explain(), and the storage that they point into.
class Arguments {
 public:
  bool parse(PyObject* arguments) {
    PyObject *a, *b, *c, *bias, *out;
    int out_dtype;
    unsigned long long stream;
    if (!PyArg_ParseTuple(arguments, "OOOOOiddizK", &a, &b, &c, &bias, &out, &out_dtype,
                          &args_.alpha, &args_.beta, &args_.activation, &args_.backend, &stream)) {
      return false;
    }
    args_.struct_size = sizeof args_;
    args_.stream = reinterpret_cast<void*>(stream);
    return read(a, "a", Access::kRead, a_, args_.a) && read(b, "b", Access::kRead, b_, args_.b) &&
           read(c, "c", Access::kRead, c_, args_.c) &&
           read(bias, "bias", Access::kRead, bias_, args_.bias) &&
           read(out, "out", Access::kWrite, out_, args_.out) && settle_out(out_dtype);
  }

  const gemm_core_matmul_args* get() const { return &args_; }

 private:
  static bool read(PyObject* operand, const char* name, Access access, gemm_core_tensor& storage,
                   const gemm_core_tensor*& member) {
    if (operand == Py_None) return true;
    member = &storage;
    return read_operand(operand, name, access, &storage);
  }

  // explain() allocates nothing, so without `out` it describes the array that matmul() would make.
  bool settle_out(gemm_core_dtype dtype) {
    if (args_.out) {
      if (!dtype || dtype == out_.dtype) return true;
      PyErr_SetString(PyExc_ValueError, "out_dtype must be the type of out when both are given");
      return false;
    }
    out_ = {sizeof out_, nullptr, dtype ? dtype : a_.dtype, a_.memory, a_.device, 0,
            shape_,      nullptr};
    args_.out = &out_;
    return succeeded(gemm_core_result_shape(args_.a, args_.b, &out_.ndim, shape_));
  }

  gemm_core_matmul_args args_{};
  gemm_core_tensor a_{}, b_{}, c_{}, bias_{}, out_{};
  int64_t shape_[GEMM_CORE_MAX_DIMS];
};

}  // namespace

PyObject* result_type(PyObject*, PyObject* arguments) {
  PyObject *a_operand, *b_operand;
  gemm_core_tensor a, b;
  int32_t ndim;
  int64_t shape[GEMM_CORE_MAX_DIMS];
  if (!PyArg_ParseTuple(arguments, "OO", &a_operand, &b_operand) ||
      !read_operand(a_operand, "a", Access::kRead, &a) ||
      !read_operand(b_operand, "b", Access::kRead, &b) ||
      !succeeded(gemm_core_result_shape(&a, &b, &ndim, shape))) {
    return nullptr;
  }
  Rows lengths;
  for (int axis = 0; axis < ndim; ++axis) {
    Rows::add(&lengths, "L", static_cast<long long>(shape[axis]));
  }
  return Py_BuildValue("(Ni)", lengths.finish(GEMM_CORE_OK), a.dtype);
}

PyObject* matmul(PyObject*, PyObject* arguments) {
  Arguments parsed;
  if (!parsed.parse(arguments)) return nullptr;
  const char* backend = nullptr;
  PyThreadState* thread = PyEval_SaveThread();
  const gemm_core_status status = gemm_core_matmul(parsed.get(), &backend);
  PyEval_RestoreThread(thread);
  return succeeded(status) ? PyUnicode_FromString(backend) : nullptr;
}

PyObject* explain(PyObject*, PyObject* arguments) {
  Arguments parsed;
  if (!parsed.parse(arguments)) return nullptr;
  Rows rows;
  return rows.finish(gemm_core_explain(parsed.get(), Rows::add_choice, &rows));
}

}  // namespace binding
