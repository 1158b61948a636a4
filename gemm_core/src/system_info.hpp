// Lists the back ends, devices and runtimes of this machine, for `gemm-core info`.
#pragma once

#include <gemm_core/gemm_core.h>

namespace gemm_core {

void list_backends(gemm_core_backend_visitor visit, void* context);
void list_devices(gemm_core_device_visitor visit, void* context);
void list_runtimes(gemm_core_runtime_visitor visit, void* context);

}  // namespace gemm_core
