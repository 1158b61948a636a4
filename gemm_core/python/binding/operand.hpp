// Converts a Python array to a tensor of the C API, without copying.
#pragma once

#include "binding.hpp"
#include "dlpack_abi.h"

namespace binding {

enum class Access { kRead, kWrite };

// Borrows an array's memory for the lifetime of this object.
class Operand {
 public:
  Operand() {}  // leaves the large members uninitialized, even in an array
  ~Operand() { release_view(); }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  // Borrows an array through a fast path: DLPack's exchange API, or NumPy's buffer. Neither
  // synchronizes streams. Returns false, with no exception set, if neither applies. `no_torch_mode`
  // starts as false for each call, and saves asking PyTorch about its modes for every tensor.
  bool borrow_fast(PyObject* array, Access access, bool* no_torch_mode);

  // Gets the current stream of the array's library. The array must be on a GPU, and borrowed
  // through the fast path.
  bool current_stream(void** stream) const;
  bool shares_library_with(const Operand* other) const {
    return other && other->exchange_ == exchange_;
  }

  // Borrows an array through __dlpack__, which makes `stream` wait for the array.
  bool borrow(PyObject* array, const char* name, Access access, void* stream);

  // Tells the array's library that an array borrowed for writing has changed.
  bool mark_written(PyObject* array) const;

  gemm_core_tensor tensor;
  bool needs_wait = false;  // its library cannot be told to wait for the call's stream

 private:
  bool borrow_buffer(PyObject* array, Access access);
  bool describe(const dlpack_tensor& source);
  void release_view();

  const dlpack_exchange* exchange_;
  int32_t device_type_;
  Reference export_;
  PyObject* mark_written_ = Py_None;  // borrowed from the fast path, or from export_
  bool has_view_ = false;
  Py_buffer view_;
  int64_t strides_[GEMM_CORE_MAX_DIMS];
};

}  // namespace binding
