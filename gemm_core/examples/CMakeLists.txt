# Builds the example against an installed gemm-core:
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(gemm_core_examples LANGUAGES C)

find_package(gemm_core 0.1 REQUIRED)
add_executable(linear_layer linear_layer.c)
target_link_libraries(linear_layer PRIVATE gemm_core::gemm_core)
