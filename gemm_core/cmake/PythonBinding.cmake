# Decides whether the Python package is built.
set(GEMM_CORE_LIMITED_API Py_LIMITED_API=0x030B0000)

macro(gemm_core_find_python)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  if(Python_FOUND)
    set(feature_detail "abi3, with the headers of Python ${Python_VERSION}")
  else()
    set(feature_missing "no Python 3.11 or later with its headers was found")
  endif()
endmacro()

hipship_feature(GEMM_CORE_PYTHON "The Python package"
  FIND gemm_core_find_python
  PROBE cmake/probes/python.cpp LIBRARIES Python::Module DEFINITIONS ${GEMM_CORE_LIMITED_API})
