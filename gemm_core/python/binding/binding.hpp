// Shared by the files of the extension module gemm_core._native, which uses only the limited API of
// Python 3.11. Macros such as Py_RETURN_NONE are avoided: newer headers assume immortal objects.
#pragma once

#include <Python.h>
#include <gemm_core/gemm_core.h>

namespace binding {

extern PyObject* backend_error;
extern long recorder_count;  // of the record() blocks that are open in any thread

// Owns a reference, or is null.
class Reference {
 public:
  explicit Reference(PyObject* object = nullptr) : object_(object) {}
  ~Reference() { reset(nullptr); }
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() {
    PyObject* object = object_;
    object_ = nullptr;
    return object;
  }
  void reset(PyObject* object) {
    if (object_) Py_DecRef(object_);
    object_ = object;
  }

 private:
  PyObject* object_;
};

// Calls a function of gemm_core._hooks. The format is Py_BuildValue's, for a tuple.
PyObject* call_hook(const char* name, const char* format, ...);

template <typename Action>
gemm_core_status without_gil(Action action) {
  PyThreadState* thread = PyEval_SaveThread();
  const gemm_core_status status = action();
  PyEval_RestoreThread(thread);
  return status;
}

// Sets the Python exception for a status other than GEMM_CORE_OK.
bool succeeded(gemm_core_status status);

// Gathers what the visitors of the C API receive in a Python list.
class Rows {
 public:
  // May be called with or without the GIL.
  template <typename... Values>
  static void add(void* rows, const char* format, Values... values) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred()) {
      const Reference row(Py_BuildValue(format, values...));
      if (row) PyList_Append(static_cast<Rows*>(rows)->list_, row);
    }
    PyGILState_Release(gil);
  }

  static void add_choice(void* rows, const char* backend, const char* reason) {
    add(rows, "(sO&)", backend, decode, reason);
  }

  // For "O&": paths, and messages that quote them, need not be UTF-8.
  static PyObject* decode(void* text) {
    return text ? PyUnicode_DecodeFSDefault(static_cast<const char*>(text)) : Py_BuildValue("");
  }

  PyObject* finish(gemm_core_status status) {
    return !PyErr_Occurred() && succeeded(status) ? list_.release() : nullptr;
  }

 private:
  Reference list_{PyList_New(0)};
};

// Adds matmul, explain, plan and Plan.
bool add_matmul(PyObject* module);

}  // namespace binding
