# Builds the core library, a plugin for each back end that is enabled, and the Python package.
cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(gemm_core VERSION ${version} LANGUAGES CXX
        DESCRIPTION "GEMM with fused epilogues for ROCm, CUDA and the CPU")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Features)
include(Targets)
include(Rocm)
include(Cuda)
include(PythonBinding)

add_subdirectory(src)
add_subdirectory(plugins/cpu)
foreach(vendor IN ITEMS ROCM CUDA)
  if(${vendor}_PLUGINS)
    add_subdirectory(plugins/gpu plugins/${${vendor}_DIRECTORY})
  endif()
endforeach()
if(GEMM_CORE_PYTHON_ENABLED)
  add_subdirectory(python)
endif()

hipship_print_summary(gemm-core)
