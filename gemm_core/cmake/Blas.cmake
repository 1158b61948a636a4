# The BLAS of the CPU back end: the scipy-openblas32 package, which is then bundled, or else the
# system's OpenBLAS.
find_package(Python QUIET COMPONENTS Interpreter)
if(Python_Interpreter_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('scipy_openblas32').origin, end='')"
    OUTPUT_VARIABLE package ERROR_QUIET)
endif()

if(package)
  cmake_path(GET package PARENT_PATH package)
  set(GEMM_CORE_BLAS "scipy-openblas32, bundled")
  target_compile_definitions(gemm_core_cpu PRIVATE GEMM_CORE_SCIPY_OPENBLAS)
  target_include_directories(gemm_core_cpu SYSTEM PRIVATE "${package}/include")
  target_link_libraries(gemm_core_cpu PRIVATE "${package}/lib/libscipy_openblas.so")
  set_target_properties(gemm_core_cpu PROPERTIES INSTALL_RPATH "$ORIGIN")

  set(destination "${GEMM_CORE_LIBDIR}/${GEMM_CORE_PLUGIN_FOLDER}/cpu")
  file(GLOB libraries "${package}/lib/*.so*")
  file(GLOB_RECURSE licence "${package}-*.dist-info/LICENSE.txt")
  install(PROGRAMS ${libraries} DESTINATION "${destination}")
  install(FILES "${licence}" DESTINATION "${destination}" RENAME LICENSE.openblas.txt)
else()
  find_library(GEMM_CORE_OPENBLAS_LIBRARY openblas)
  find_path(GEMM_CORE_OPENBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas openblas-pthread)
  if(NOT GEMM_CORE_OPENBLAS_LIBRARY OR NOT GEMM_CORE_OPENBLAS_INCLUDE)
    message(FATAL_ERROR "The CPU back end needs OpenBLAS. Install its development package "
                        "(libopenblas-dev, openblas-devel), or `pip install scipy-openblas32`.")
  endif()
  set(GEMM_CORE_BLAS "${GEMM_CORE_OPENBLAS_LIBRARY}")
  target_include_directories(gemm_core_cpu SYSTEM PRIVATE "${GEMM_CORE_OPENBLAS_INCLUDE}")
  target_link_libraries(gemm_core_cpu PRIVATE "${GEMM_CORE_OPENBLAS_LIBRARY}")
endif()
