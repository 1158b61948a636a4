# Configure check: the HIP or CUDA compiler works. gemm_core_try_language configures this project.
cmake_minimum_required(VERSION 3.25)
if(NOT "$ENV{GEMM_CORE_PROBE_ARCHS}" STREQUAL "")
  set(CMAKE_${LANGUAGE}_ARCHITECTURES "$ENV{GEMM_CORE_PROBE_ARCHS}")
endif()
project(probe LANGUAGES ${LANGUAGE})
