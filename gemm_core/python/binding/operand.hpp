// From Python arrays to the tensors of the C API.
#pragma once

#include "binding.hpp"
#include "dlpack_abi.h"

namespace binding {

enum class Access { kRead, kWrite };

// Borrows an array for as long as it lives.
class Operand {
 public:
  Operand() {}  // leaves the large members uninitialized, even in an array
  ~Operand() { release_view(); }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  // The quick ways run no Python code, and order no streams: DLPack's exchange API, and NumPy's
  // buffer. Returns false, with no exception set, if neither applies.
  bool borrow_quickly(PyObject* array, Access access);

  // The stream on which the library of a quickly borrowed GPU array is working.
  bool current_stream(void** stream) const;
  bool shares_library_with(const Operand* other) const {
    return other && other->exchange_ == exchange_;
  }

  // Through __dlpack__, which makes `stream` wait for the array.
  bool borrow(PyObject* array, const char* name, Access access, void* stream);

  gemm_core_tensor tensor;
  bool needs_wait = false;  // its library cannot be told to wait for our stream

 private:
  bool borrow_buffer(PyObject* array, Access access);
  bool describe(const dlpack_tensor& source);
  void release_view();

  const dlpack_exchange* exchange_;
  int32_t device_type_;
  Reference export_;
  bool has_view_ = false;
  Py_buffer view_;
  int64_t strides_[GEMM_CORE_MAX_DIMS];
};

}  // namespace binding
