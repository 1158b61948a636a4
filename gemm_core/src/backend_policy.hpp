// The environment variables that restrict or reorder the back ends.
#pragma once

#include "platforms.hpp"

namespace gemm_core {

using BackendSet = uint32_t;  // one bit for each back end

inline constexpr char kExcluded[] = "not in GEMM_CORE_BACKENDS";

// Returns the back ends that GEMM_CORE_BACKENDS allows. The variable is read at each call.
BackendSet allowed_backends();
bool allows(BackendSet allowed, const std::string& backend);

// Returns the reason to try rocBLAS or cuBLAS before the Lt library, or "" for the usual order.
std::string why_lt_is_not_preferred(const Platform& platform);

}  // namespace gemm_core
