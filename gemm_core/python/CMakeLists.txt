# Builds the extension module gemm_core._native, and installs the Python package.
set(GEMM_CORE_PYTHON_INSTALL_DIR
    "lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages"
    CACHE STRING "Where the gemm_core Python package goes, relative to the prefix")

add_library(_native MODULE
  binding/call.cpp binding/mask_pointers.cpp binding/matmul.cpp binding/module.cpp binding/operand.cpp
  binding/visitor_results.cpp)
gemm_core_shared_object(_native python.map)
target_link_libraries(_native PRIVATE gemm_core Python::Module)
target_compile_definitions(_native PRIVATE ${GEMM_CORE_LIMITED_API})
# At exit Python ends a daemon thread by unwinding its stack. Without exceptions, that runs none of
# the module's destructors, which would touch Python objects without the GIL.
target_compile_options(_native PRIVATE -fno-exceptions)
set_target_properties(_native PROPERTIES PREFIX "" SUFFIX .abi3.so UNITY_BUILD ON)

if(SKBUILD)
  # The wheel's Python files and its command come from pyproject.toml.
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS _native DESTINATION gemm_core)
  return()
endif()

set(package "${GEMM_CORE_PYTHON_INSTALL_DIR}/gemm_core")
if(NOT CMAKE_INSTALL_FULL_LIBDIR IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  cmake_path(ABSOLUTE_PATH package BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE from)
  file(RELATIVE_PATH to_libraries "${from}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
endif()
install(TARGETS _native DESTINATION "${package}")
install(DIRECTORY gemm_core/ DESTINATION "${package}" PATTERN __pycache__ EXCLUDE)
install(PROGRAMS gemm-core TYPE BIN)
