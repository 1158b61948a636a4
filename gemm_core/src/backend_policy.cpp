#include "backend_policy.hpp"

namespace gemm_core {
namespace {

// 0 for an unknown name.
BackendSet bit_of(std::string_view name) {
  BackendSet bit = 1;
  for (const Family& family : families()) {
    for (const std::string& backend : family.backends) {
      if (backend == name) return bit;
      bit <<= 1;
    }
  }
  return 0;
}

[[noreturn]] void reject_unknown(std::string_view name) {
  Strings names;
  for (const Family& family : families()) names.push_back(join(family.backends, ", "));
  reject("GEMM_CORE_BACKENDS names '" + std::string(name) +
         "', but must be 'none' or list some of " + join(names, ", "));
}

// PyTorch takes either name on either vendor's GPU, and a 1 wins.
std::string variable_against_fused_library() {
  std::string against;
  for (const char* name : {"TORCH_BLAS_PREFER_CUBLASLT", "TORCH_BLAS_PREFER_HIPBLASLT"}) {
    const std::string value = environment(name);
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
    if (!bit && name != "none") reject_unknown(name);
    allowed |= bit;
    text += name.size();
  }
  return allowed;
}

bool allows(BackendSet allowed, const std::string& backend) { return allowed & bit_of(backend); }

std::string why_plain_library_leads(const Family& family) {
  static const std::string& variable = *new std::string(variable_against_fused_library());
  if (variable.empty() || family.memory == GEMM_CORE_HOST) return "";
  return variable + "=0 puts " + family.backends[1] + " first";
}

}  // namespace gemm_core
