// Converts the Python arguments of matmul(), explain() and plan() for the C API, and makes the
// call.
#pragma once

#include "operand.hpp"

namespace binding {

// The parameters of matmul(), with the arrays first.
enum Parameter {
  kA,
  kB,
  kC,
  kBias,
  kScaleA,
  kScaleB,
  kScaleOut,
  kAmax,
  kOut,
  kAlpha,
  kBeta,
  kActivation,
  kOutDtype,
  kAllowTf32,
  kBackend,
  kStream,
  kParameters
};

// The arguments that are not arrays. A Plan keeps them as the defaults of its calls.
struct Options {
  double alpha = 1, beta = 0;
  double scale_a = 1, scale_b = 1;  // for those given as numbers
  gemm_core_activation activation = GEMM_CORE_ACTIVATION_NONE;
  gemm_core_dtype out_dtype = GEMM_CORE_DTYPE_NONE;
  bool allow_tf32 = false;
  const char* backend = nullptr;
};

// One call from Python. A method that returns false or null has set a Python exception.
class MatmulCall {
 public:
  MatmulCall(const char* function, const Options& defaults)
      : function_(function), options_(defaults) {}

  // Collect the arguments, from a vectorcall or from a tuple and a dict.
  bool take_vector(PyObject* const* values, Py_ssize_t positional, PyObject* keywords);
  bool take_tuple(PyObject* positional, PyObject* keywords);

  // Converts the arguments without allocating a result. Without `out`, it describes the array that
  // run() would make.
  bool prepare_dry_run() { return prepare(false); }
  PyObject* explain() const;

  // Runs `plan`, or the cached plan for these arguments if it is null, and returns the result.
  PyObject* run(const gemm_core_plan* plan);

  const gemm_core_matmul_args& args() const { return args_; }
  const Options& options() const { return options_; }

 private:
  bool take_positional(Py_ssize_t index, PyObject* value);
  bool take_keyword(PyObject* name, PyObject* value);
  bool prepare(bool allocate);
  bool read_options();
  bool read_a_and_stream();
  bool read_array(Parameter parameter, const char* name, Access access);
  bool prepare_out(bool allocate);
  PyObject* stream_to_allocate_on() const;

  const char* function_;
  Options options_;
  PyObject* given_[kParameters] = {};  // borrowed; null if absent
  Operand operands_[kOut + 1];
  const Operand* stream_owner_ = nullptr;  // if the stream is the current one of its library
  bool no_torch_mode_ = false;
  Reference made_scale_out_, made_out_;
  int64_t result_shape_[GEMM_CORE_MAX_DIMS];
  gemm_core_matmul_args args_{};
};

}  // namespace binding
