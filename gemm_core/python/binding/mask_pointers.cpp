// Masks the pointers in log text for `gemm-core log`. Regular expressions are too slow for this
// step.
#include <array>
#include <cstring>
#include <string_view>

#include "binding.hpp"

namespace binding {
namespace {

constexpr ptrdiff_t kLeastDigits = 3;

// A lookup table, because the branch between digit and letter would be unpredictable.
constexpr auto kHexDigits = [] {
  std::array<bool, 256> table{};
  for (const char digit : std::string_view("0123456789abcdefABCDEF"))
    table[static_cast<unsigned char>(digit)] = true;
  return table;
}();

bool is_hex_digit(char letter) { return kHexDigits[static_cast<unsigned char>(letter)]; }

// Returns whether `x` is the x of a pointer's 0x, and not of a shape such as 10x512. cuBLAS writes
// 0x twice.
bool begins_pointer(const char* text, const char* x) {
  if (x - text < 2 || x[-1] != '0') return false;
  return x[-2] == '=' || x[-2] == ',' || x[-2] == ' ' || x[-2] == 'x';
}

// Copies the text to `target` with its pointers masked, and returns the end of the copy. `target`
// may be the text itself.
char* mask(const char* text, const char* end, char x, char* target) {
  const char* copied = text;
  for (const char* at = text; (at = static_cast<const char*>(std::memchr(at, x, end - at)));) {
    const char* digits = at + 1;
    const bool is_pointer = begins_pointer(copied, at) && digits < end && *digits != '0';
    for (at = digits; is_pointer && at < end && is_hex_digit(*at);) ++at;
    if (at - digits < kLeastDigits) continue;
    std::memmove(target, copied, digits - copied);
    target += digits - copied;
    *target++ = '_';
    copied = at;
  }
  std::memmove(target, copied, end - copied);
  return target + (end - copied);
}

}  // namespace

PyObject* mask_pointers(PyObject*, PyObject* bytes) {
  char* text = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(bytes, &text, &size) != 0) return nullptr;
  char* const masked = static_cast<char*>(PyMem_Malloc(size));
  if (!masked) return PyErr_NoMemory();
  const char* end = mask(masked, mask(text, text + size, 'x', masked), 'X', masked);
  PyObject* result = PyBytes_FromStringAndSize(masked, end - masked);
  PyMem_Free(masked);
  return result;
}

}  // namespace binding
