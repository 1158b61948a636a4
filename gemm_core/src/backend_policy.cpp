// Parses GEMM_CORE_BACKENDS and PyTorch's TORCH_BLAS_PREFER_* variables.
#include "backend_policy.hpp"

namespace gemm_core {
namespace {

// Returns a back end's bit in a BackendSet, or 0 for an unknown name.
BackendSet bit_of(std::string_view name) {
  BackendSet bit = 1;
  for (const Platform& platform : platforms()) {
    for (const std::string& backend : platform.backends) {
      if (backend == name) return bit;
      bit <<= 1;
    }
  }
  return 0;
}

[[noreturn]] void throw_unknown_backend(std::string_view name) {
  Strings names;
  for (const Platform& platform : platforms()) names.push_back(join(platform.backends, ", "));
  throw_invalid("GEMM_CORE_BACKENDS names '" + std::string(name) +
                "', but must be 'none' or list some of " + join(names, ", "));
}

// Returns the name of the variable that turns the preference for the Lt library off, or "". PyTorch
// accepts either name on either vendor's GPU, and a 1 in either wins.
std::string variable_that_demotes_lt() {
  std::string against;
  for (const char* name : {"TORCH_BLAS_PREFER_CUBLASLT", "TORCH_BLAS_PREFER_HIPBLASLT"}) {
    const std::string value = getenv_string(name);
    if (value == "1") return "";
    if (value == "0") against = name;
  }
  return against;
}

}  // namespace

BackendSet allowed_backends() {
  const char* text = std::getenv("GEMM_CORE_BACKENDS");
  if (!text || !*text) return ~BackendSet{0};
  BackendSet allowed = 0;
  while (*(text += strspn(text, ", "))) {
    const std::string_view name(text, strcspn(text, ", "));
    const BackendSet bit = bit_of(name);
    if (!bit && name != "none") throw_unknown_backend(name);
    allowed |= bit;
    text += name.size();
  }
  return allowed;
}

bool allows(BackendSet allowed, const std::string& backend) { return allowed & bit_of(backend); }

std::string why_lt_is_not_preferred(const Platform& platform) {
  static const std::string& variable = *new std::string(variable_that_demotes_lt());
  if (variable.empty() || platform.memory == GEMM_CORE_HOST) return "";
  return variable + "=0 puts " + platform.backends[1] + " first";
}

}  // namespace gemm_core
