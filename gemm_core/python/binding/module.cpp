// Defines the module, BackendError, and the functions that describe the machine.
#include "visitor_results.hpp"

namespace binding {

PyObject* backend_error = nullptr;
long recorder_count = 0;

PyObject* call_hook(const char* name, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const Reference arguments(Py_VaBuildValue(format, values));
  va_end(values);
  static PyObject* hooks = nullptr;
  if (!arguments || (!hooks && !(hooks = PyImport_ImportModule("gemm_core._hooks"))))
    return nullptr;
  const Reference function(PyObject_GetAttrString(hooks, name));
  return function ? PyObject_CallObject(function, arguments) : nullptr;
}

bool succeeded(gemm_core_status status) {
  if (status == GEMM_CORE_OK) return true;
  PyObject* type = status == GEMM_CORE_INVALID_ARGUMENT ? PyExc_ValueError
                   : status == GEMM_CORE_OUT_OF_MEMORY  ? PyExc_MemoryError
                                                        : backend_error;
  PyErr_Format(type, "%s", gemm_core_last_error());
  return false;
}

namespace {

PyObject* version(PyObject*, PyObject*) { return PyUnicode_FromString(gemm_core_version()); }

PyObject* explain_arch(PyObject*, PyObject* arguments) {
  const char* arch;
  if (!PyArg_ParseTuple(arguments, "s", &arch)) return nullptr;
  VisitorResults rows;
  return rows.finish(
      without_gil([&] { return gemm_core_explain_arch(arch, VisitorResults::add_choice, &rows); }));
}

PyObject* backends(PyObject*, PyObject*) {
  const auto visit = [](void* rows, const gemm_core_backend_info* backend) {
    VisitorResults::add(rows, backend->name, backend->memory, backend->loaded, backend->path,
                        backend->reason);
  };
  VisitorResults rows;
  return rows.finish(without_gil([&] { return gemm_core_list_backends(visit, &rows); }));
}

PyObject* devices(PyObject*, PyObject*) {
  const auto visit = [](void* rows, const gemm_core_device_info* device) {
    VisitorResults::add(rows, device->memory, device->index, device->name, device->arch);
  };
  VisitorResults rows;
  return rows.finish(without_gil([&] { return gemm_core_list_devices(visit, &rows); }));
}

PyObject* runtimes(PyObject*, PyObject*) {
  const auto visit = [](void* rows, const gemm_core_runtime_info* runtime) {
    VisitorResults::add(rows, runtime->memory, runtime->path, runtime->soname, runtime->origin,
                        runtime->release);
  };
  VisitorResults rows;
  return rows.finish(without_gil([&] { return gemm_core_list_runtimes(visit, &rows); }));
}

PyObject* add_wheel_folder(PyObject*, PyObject* arguments) {
  int memory;
  const char* folder;
  if (!PyArg_ParseTuple(arguments, "iy", &memory, &folder)) return nullptr;
  return succeeded(gemm_core_add_wheel_folder(memory, folder)) ? Py_BuildValue("") : nullptr;
}

PyObject* add_recorders(PyObject*, PyObject* arguments) {
  int change;
  if (!PyArg_ParseTuple(arguments, "i", &change)) return nullptr;
  recorder_count += change;
  return Py_BuildValue("");
}

PyMethodDef methods[] = {
    {"add_recorders", add_recorders, METH_VARARGS, nullptr},
    {"add_wheel_folder", add_wheel_folder, METH_VARARGS, nullptr},
    {"backends", backends, METH_NOARGS, nullptr},
    {"devices", devices, METH_NOARGS, nullptr},
    {"explain_arch", explain_arch, METH_VARARGS, nullptr},
    {"mask_pointers", mask_pointers, METH_O, nullptr},
    {"runtimes", runtimes, METH_NOARGS, nullptr},
    {"version", version, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "gemm_core._native",
                          nullptr,
                          -1,
                          methods,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace
}  // namespace binding

PyMODINIT_FUNC PyInit__native() {
  binding::backend_error = PyErr_NewExceptionWithDoc(
      "gemm_core.BackendError", "No back end can serve a valid call, or the chosen one failed.",
      PyExc_RuntimeError, nullptr);
  PyObject* module = binding::backend_error ? PyModule_Create(&binding::definition) : nullptr;
  if (module && (PyModule_AddObjectRef(module, "BackendError", binding::backend_error) != 0 ||
                 !binding::add_matmul(module))) {
    Py_DecRef(module);
    return nullptr;
  }
  return module;
}
