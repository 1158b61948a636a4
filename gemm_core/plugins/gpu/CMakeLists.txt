# Builds one vendor's GPU plugins. This directory is added once for each `vendor`, ROCM or CUDA,
# with the variables that cmake/Rocm.cmake or cmake/Cuda.cmake sets.
set(directory ${${vendor}_DIRECTORY})
add_compile_definitions(GEMM_CORE_VENDOR_${vendor})

# Each item is "back end|its source|the library that it links".
foreach(item IN LISTS ${vendor}_PLUGINS)
  string(REPLACE "|" ";" item "${item}")
  list(POP_FRONT item backend source)
  gemm_core_add_plugin(${backend} ${directory} ${source})
  target_link_libraries(gemm_core_${backend} PRIVATE ${${vendor}_RUNTIME} ${item})
  if(source STREQUAL "kernel_backend.cpp")
    target_sources(gemm_core_${backend} PRIVATE device/kernels.cu)
    set_target_properties(gemm_core_${backend} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
endforeach()

set_source_files_properties(device/kernels.cu PROPERTIES
  LANGUAGE ${${vendor}_LANGUAGE} COMPILE_OPTIONS "${${vendor}_KERNEL_OPTIONS}")
string(REPLACE ";" "," archs "${CMAKE_${${vendor}_LANGUAGE}_ARCHITECTURES}")
set_property(SOURCE kernel_backend.cpp PROPERTY COMPILE_DEFINITIONS GEMM_CORE_KERNEL_ARCHS="${archs}")
