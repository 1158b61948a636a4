// Shared by the files of the extension module gemm_core._native, which uses only the limited API of
// Python 3.11. Macros such as Py_RETURN_NONE are avoided: newer headers assume immortal objects.
#pragma once

#include <Python.h>
#include <gemm_core/gemm_core.h>

namespace binding {

extern PyObject* backend_error;

// Sets the Python exception for a status other than GEMM_CORE_OK.
bool succeeded(gemm_core_status status);

enum class Access { kRead, kWrite };

// Describes an operand, given as (DLPack capsule, type or 0). A type replaces the capsule's own,
// for arrays exported as plain bits. The tensor borrows from the capsule, which stays the owner.
bool read_operand(PyObject* operand, const char* name, Access access, gemm_core_tensor* tensor);

// Gathers what the visitors of the C API receive in a Python list.
class Rows {
 public:
  Rows() : list_(PyList_New(0)) {}
  ~Rows() { Py_DecRef(list_); }
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  template <typename... Values>
  static void add(void* rows, const char* format, Values... values) {
    if (PyErr_Occurred()) return;
    PyObject* row = Py_BuildValue(format, values...);
    if (row) PyList_Append(static_cast<Rows*>(rows)->list_, row);
    Py_DecRef(row);
  }

  static void add_choice(void* rows, const char* backend, const char* reason) {
    add(rows, "(sO&)", backend, decode, reason);
  }

  // For "O&": paths, and messages that quote them, need not be UTF-8.
  static PyObject* decode(void* text) {
    return text ? PyUnicode_DecodeFSDefault(static_cast<const char*>(text)) : Py_BuildValue("");
  }

  PyObject* finish(gemm_core_status status) {
    return !PyErr_Occurred() && succeeded(status) ? Py_BuildValue("O", list_) : nullptr;
  }

 private:
  PyObject* list_;
};

PyObject* result_type(PyObject* module, PyObject* arguments);
PyObject* matmul(PyObject* module, PyObject* arguments);
PyObject* explain(PyObject* module, PyObject* arguments);

}  // namespace binding
