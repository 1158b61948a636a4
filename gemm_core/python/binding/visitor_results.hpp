// Collects what the visitors of the C API receive. They run inside the core without the GIL, so the
// rows become Python objects only afterwards.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "binding.hpp"

namespace binding {

class VisitorResults {
 public:
  template <typename... Values>
  static void add(void* rows, Values... values) {
    static_cast<VisitorResults*>(rows)->rows_.push_back({field(values)...});
  }

  static void add_choice(void* rows, const gemm_core_choice* choice) {
    add(rows, choice->backend, choice->reason, choice->tuned, choice->note);
  }

  // Returns the rows as a list of tuples, or null with an exception set if the status is an error.
  PyObject* finish(gemm_core_status status) const;

 private:
  using Field = std::variant<std::monostate, int32_t, std::string>;

  static Field field(int32_t number) { return number; }
  static Field field(const char* text) { return text ? Field(std::string(text)) : Field(); }
  static PyObject* to_object(const Field& field);

  std::vector<std::vector<Field>> rows_;
};

}  // namespace binding
