// Defines matmul(), explain(), plan() and the Plan type.
#include <cstring>

#include "call.hpp"

namespace binding {
namespace {

struct PlanObject {
  PyObject base;
  gemm_core_plan* plan;
  PyObject* explanation;
  Options options;
  char backend[16];  // what options.backend points to
};

PyTypeObject* plan_type = nullptr;

PlanObject& as_plan(PyObject* object) { return *reinterpret_cast<PlanObject*>(object); }

PyObject* matmul(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  MatmulCall call("matmul", {});
  return call.take_vector(values, positional, keywords) ? call.run(nullptr) : nullptr;
}

PyObject* explain(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  MatmulCall call("explain", {});
  return call.take_vector(values, positional, keywords) && call.prepare_dry_run() ? call.explain()
                                                                                  : nullptr;
}

PyObject* plan(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  MatmulCall call("plan", {});
  if (!call.take_vector(values, positional, keywords) || !call.prepare_dry_run()) return nullptr;
  Reference object(PyType_GenericAlloc(plan_type, 0));
  if (!object) return nullptr;
  PlanObject& self = as_plan(object);
  if (!succeeded(without_gil([&] { return gemm_core_plan_create(&call.args(), &self.plan); }))) {
    return nullptr;
  }
  self.options = call.options();
  if (self.options.backend) {
    self.options.backend =
        std::strncpy(self.backend, self.options.backend, sizeof self.backend - 1);
  }
  self.explanation = call.explain();
  return self.explanation ? object.release() : nullptr;
}

PyObject* call_plan(PyObject* self, PyObject* positional, PyObject* keywords) {
  MatmulCall call("Plan.__call__", as_plan(self).options);
  return call.take_tuple(positional, keywords) ? call.run(as_plan(self).plan) : nullptr;
}

void delete_plan(PyObject* self) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(self));
  gemm_core_plan_destroy(as_plan(self).plan);
  Py_DecRef(as_plan(self).explanation);
  PyObject_Free(self);
  Py_DecRef(type);
}

PyObject* plan_text(PyObject* self) {
  return PyUnicode_FromFormat("<gemm_core.Plan on %S>", as_plan(self).explanation);
}

PyObject* plan_explanation(PyObject* self, void*) { return Py_NewRef(as_plan(self).explanation); }

PyGetSetDef plan_attributes[] = {
    {"explanation", plan_explanation, nullptr, "What explain() said when the plan was made.",
     nullptr},
    {},
};

constexpr char kPlanHelp[] = R"(A matmul that stays planned; plan() makes one.

Call it as you would matmul, with arrays of the planned types, shapes and strides. The options that
are not arrays default to the plan's, and of those only the numbers may change. Each call runs on
its own stream argument, or else on the current stream.)";

PyType_Slot plan_slots[] = {
    {Py_tp_call, reinterpret_cast<void*>(call_plan)},
    {Py_tp_dealloc, reinterpret_cast<void*>(delete_plan)},
    {Py_tp_repr, reinterpret_cast<void*>(plan_text)},
    {Py_tp_getset, plan_attributes},
    {Py_tp_doc, const_cast<char*>(kPlanHelp)},
    {},
};

PyType_Spec plan_spec = {
    "gemm_core.Plan", sizeof(PlanObject), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, plan_slots};

#define GEMM_CORE_PARAMETERS                                                              \
  "(a, b, *, c=None, alpha=1.0, beta=0.0, bias=None, activation=None, scale_a=None, "     \
  "scale_b=None, scale_out=None, amax=None, out=None, out_dtype=None, allow_tf32=False, " \
  "backend=None, stream=None)\n--\n\n"

constexpr char kMatmulHelp[] =
    "matmul" GEMM_CORE_PARAMETERS
    R"(Compute scale_out * activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias).

Args:
    a, b: DLPack arrays on one device, shaped as for NumPy's `@`. They have one type, or are both
        OCP FP8 or both FNUZ FP8.
    c: Broadcast to the result. It may be `out`, and is not read if `beta` is 0.
    bias: A vector along the result's last axis.
    activation: "relu", or "gelu" in its tanh form.
    scale_a, scale_b: A number, or a float32 array: one value, or one per row of a or column of b.
    scale_out: A number, or a float32 array of one value.
    amax: A float32 array of one value, which receives the largest magnitude before `scale_out`.
    out: The array to fill. By default a's library makes one.
    out_dtype: The result's type. By default it is that of `out`, else of `a`, except that FP8
        gives bfloat16, and int8 gives int32, or float32 with a scale, amax or GELU.
    allow_tf32: Lets a GPU round float32 inputs to TF32.
    backend: The only back end to try.
    stream: A PyTorch or CuPy stream, or a raw handle; by default the current one.

Raises:
    TypeError, ValueError: An argument breaks the rule that the message states.
    BackendError: No back end can serve the call, or the chosen one failed.)";

constexpr char kExplainHelp[] =
    "explain" GEMM_CORE_PARAMETERS
    "Say which back end matmul would use for these arguments, and why not a better one.";

constexpr char kPlanFunctionHelp[] =
    "plan" GEMM_CORE_PARAMETERS
    "Plan this matmul without running it, and return a Plan. It keeps none of the arrays.";

template <typename Function>
PyMethodDef with_keywords(const char* name, Function function, const char* help) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
          METH_FASTCALL | METH_KEYWORDS, help};
}

PyMethodDef matmul_methods[] = {
    with_keywords("matmul", matmul, kMatmulHelp),
    with_keywords("explain", explain, kExplainHelp),
    with_keywords("plan", plan, kPlanFunctionHelp),
    {},
};

}  // namespace

bool add_matmul(PyObject* module) {
  plan_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&plan_spec));
  return plan_type && PyModule_AddType(module, plan_type) == 0 &&
         PyModule_AddFunctions(module, matmul_methods) == 0;
}

}  // namespace binding
