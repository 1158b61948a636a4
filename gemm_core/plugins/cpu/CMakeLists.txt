# Builds the plugin of the cpu back end.
gemm_core_add_plugin(cpu cpu cpu_backend.cpp vectorized.cpp)
# The loops must vectorize in a distribution's -O2 build too, those with a comparison included.
target_compile_options(gemm_core_cpu PRIVATE -ftree-vectorize -fno-trapping-math)

# Links a CBLAS to the target gemm_core_cpu, and describes it in GEMM_CORE_BLAS.
include(Blas)
hipship_summarize("CPU back end" "on (${GEMM_CORE_BLAS})")
