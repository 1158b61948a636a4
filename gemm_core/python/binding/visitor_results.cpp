// Converts the collected rows to Python objects.
#include "visitor_results.hpp"

namespace binding {

PyObject* VisitorResults::to_object(const Field& field) {
  if (const auto* number = std::get_if<int32_t>(&field)) return PyLong_FromLong(*number);
  // Paths, and messages that quote them, need not be UTF-8.
  if (const auto* text = std::get_if<std::string>(&field)) {
    return PyUnicode_DecodeFSDefault(text->c_str());
  }
  return Py_NewRef(Py_None);
}

PyObject* VisitorResults::finish(gemm_core_status status) const {
  Reference list(succeeded(status) ? PyList_New(0) : nullptr);
  if (!list) return nullptr;
  for (const std::vector<Field>& fields : rows_) {
    const Reference row(
        tuple_of(fields.size(), [&](size_t index) { return to_object(fields[index]); }));
    if (!row || PyList_Append(list, row) != 0) return nullptr;
  }
  return list.release();
}

}  // namespace binding
