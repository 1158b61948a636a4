// Declarations shared by the files of the extension module gemm_core._native. It uses only the
// limited API of Python 3.11, and avoids macros such as Py_RETURN_NONE, because newer headers
// assume immortal objects.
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

// Builds a tuple from make(index), which returns a new reference, or null with an exception set.
template <typename Make>
PyObject* tuple_of(Py_ssize_t size, Make make) {
  Reference tuple(PyTuple_New(size));
  for (Py_ssize_t index = 0; tuple && index < size; ++index) {
    PyObject* item = make(index);
    if (!item || PyTuple_SetItem(tuple, index, item) != 0) return nullptr;
  }
  return tuple.release();
}

// Calls a function of gemm_core._hooks. The format is Py_BuildValue's, for a tuple.
PyObject* call_hook(const char* name, const char* format, ...);

template <typename Action>
gemm_core_status without_gil(Action action) {
  PyThreadState* thread = PyEval_SaveThread();
  const gemm_core_status status = action();
  PyEval_RestoreThread(thread);
  return status;
}

// Returns whether the status is GEMM_CORE_OK, and otherwise sets the matching Python exception.
bool succeeded(gemm_core_status status);

// Adds matmul, explain, plan and Plan to the module.
bool add_matmul(PyObject* module);

// Returns log text with each non-null pointer replaced by 0x_, so that equal calls give equal
// lines.
PyObject* mask_pointers(PyObject* module, PyObject* bytes);

}  // namespace binding
