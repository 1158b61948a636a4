# Helpers for the optional features. HipshipFeature.cmake is a copy of the file that
# `hipship init --cmake-module` writes.
include(HipshipFeature)

# Sets CMAKE_<language>_COMPILER if the compiler works, and otherwise feature_missing. It is tried in
# a separate project, because enable_language() would stop the configuration on a broken compiler.
# A compiler that the user set in CMAKE_<language>_COMPILER is not tried.
function(gemm_core_try_language language compiler archs)
  if(CMAKE_${language}_COMPILER)
    return()
  endif()
  set(ENV{GEMM_CORE_PROBE_ARCHS} "${archs}") # a list would not survive the command line
  execute_process(
    COMMAND "${CMAKE_COMMAND}" --fresh -G "${CMAKE_GENERATOR}"
            -S "${PROJECT_SOURCE_DIR}/cmake/probes/language"
            -B "${PROJECT_BINARY_DIR}/CMakeFiles/probe-${language}"
            "-DLANGUAGE=${language}" "-DCMAKE_${language}_COMPILER=${compiler}"
            "-DCMAKE_${language}_FLAGS=${CMAKE_${language}_FLAGS}"
            "-DCMAKE_${language}_COMPILER_ROCM_ROOT=${CMAKE_${language}_COMPILER_ROCM_ROOT}"
            "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}"
            "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}"
    RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(status EQUAL 0)
    set(CMAKE_${language}_COMPILER "${compiler}" CACHE FILEPATH "The ${language} compiler" FORCE)
  else()
    hipship_first_error("${log}" cause)
    set(feature_missing "${compiler} does not work: ${cause}" PARENT_SCOPE)
  endif()
endfunction()
