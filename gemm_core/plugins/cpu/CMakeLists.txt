gemm_core_add_plugin(cpu cpu cpu_backend.cpp)

# Links a CBLAS to the target gemm_core_cpu, and describes it in GEMM_CORE_BLAS.
include(Blas)
gemm_core_summarize("CPU back end" "on (${GEMM_CORE_BLAS})")
