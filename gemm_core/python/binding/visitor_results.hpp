// Gathers what the visitors of the C API receive. They run inside the core, without the GIL, so the
// rows become Python objects only afterwards.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "binding.hpp"

namespace binding {

class Rows {
 public:
  template <typename... Values>
  static void add(void* rows, Values... values) {
    static_cast<Rows*>(rows)->rows_.push_back({field(values)...});
  }

  static void add_choice(void* rows, const gemm_core_choice* choice) {
    add(rows, choice->backend, choice->reason, choice->tuned, choice->note);
  }

  // A list of tuples, or null with an exception.
  PyObject* finish(gemm_core_status status) const;

 private:
  using Field = std::variant<std::monostate, int32_t, std::string>;

  static Field field(int32_t number) { return number; }
  static Field field(const char* text) { return text ? Field(std::string(text)) : Field(); }
  static PyObject* to_object(const Field& field);

  std::vector<std::vector<Field>> rows_;
};

}  // namespace binding
