// What the environment says about the choice of a back end.
#pragma once

#include "platforms.hpp"

namespace gemm_core {

using BackendSet = uint32_t;  // one bit for each back end

inline constexpr char kExcluded[] = "not in GEMM_CORE_BACKENDS";

// From GEMM_CORE_BACKENDS, as it is now.
BackendSet allowed_backends();
bool allows(BackendSet allowed, const std::string& backend);

// Why the family's plain library goes before its fused one, or empty if it does not.
std::string why_plain_library_leads(const Family& family);

}  // namespace gemm_core
