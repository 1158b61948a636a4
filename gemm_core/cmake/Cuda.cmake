# Decides which CUDA plugins are built. plugins/gpu reads the CUDA_* variables at the end.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared) # the same runtime as the application's

# Finds nvcc and enables the CUDA language, or sets feature_missing to the reason.
macro(gemm_core_find_cuda)
  set(cuda_compiler "${CMAKE_CUDA_COMPILER}")
  if(NOT cuda_compiler)
    set(cuda_compiler "$ENV{CUDACXX}")
  endif()
  if(NOT cuda_compiler)
    unset(cuda_compiler)
    find_program(cuda_compiler nvcc
      HINTS ${CUDAToolkit_ROOT} $ENV{CUDA_PATH} /usr/local/cuda PATH_SUFFIXES bin NO_CACHE)
  endif()

  # nvcc's own default would lose the newer matrix instructions, or not compile the kernel at all.
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}")
  endif()
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()

  if(";${CMAKE_CUDA_ARCHITECTURES};" MATCHES ";([1-6][0-9]|7[0-4])[-;]")
    set(feature_missing "CMAKE_CUDA_ARCHITECTURES has ${CMAKE_MATCH_1}, and our kernel needs 75")
  elseif(cuda_compiler)
    gemm_core_try_language(CUDA "${cuda_compiler}" "${CMAKE_CUDA_ARCHITECTURES}")
  else()
    set(feature_missing "nvcc was not found; set CMAKE_CUDA_COMPILER or CUDA_PATH")
  endif()
  if(NOT feature_missing)
    enable_language(CUDA)
    find_package(CUDAToolkit QUIET)
    gemm_core_find_cuda_library(cudart)
    string(REPLACE ";" " " feature_detail "${feature_detail} for ${CMAKE_CUDA_ARCHITECTURES}")
  endif()
endmacro()

macro(gemm_core_find_cuda_library library)
  if(TARGET CUDA::${library})
    set(feature_detail "CUDA ${CUDAToolkit_VERSION}")
  else()
    set(feature_missing "the CUDA toolkit has no lib${library}.so")
  endif()
endmacro()

hipship_feature(GEMM_CORE_CUDA "Our kernels for NVIDIA GPUs"
  FIND gemm_core_find_cuda
  PROBE cmake/probes/cuda.cpp LIBRARIES CUDA::cudart)
hipship_feature(GEMM_CORE_CUBLAS "The cuBLAS back end" NEEDS GEMM_CORE_CUDA
  FIND gemm_core_find_cuda_library cublas
  PROBE cmake/probes/cublas.cpp LIBRARIES CUDA::cublas CUDA::cudart)
hipship_feature(GEMM_CORE_CUBLASLT "The cuBLASLt back end" NEEDS GEMM_CORE_CUDA
  FIND gemm_core_find_cuda_library cublasLt
  PROBE cmake/probes/cublaslt.cpp LIBRARIES CUDA::cublasLt CUDA::cudart)

set(CUDA_PLUGINS "")
if(GEMM_CORE_CUDA_ENABLED)
  list(APPEND CUDA_PLUGINS "cuda|kernel_backend.cpp")
endif()
if(GEMM_CORE_CUBLAS_ENABLED)
  list(APPEND CUDA_PLUGINS "cublas|blas_backend.cpp|CUDA::cublas")
endif()
if(GEMM_CORE_CUBLASLT_ENABLED)
  list(APPEND CUDA_PLUGINS "cublaslt|lt_backend.cpp|CUDA::cublasLt")
endif()
set(CUDA_DIRECTORY cuda${CUDAToolkit_VERSION_MAJOR})
set(CUDA_LANGUAGE CUDA)
set(CUDA_RUNTIME CUDA::cudart)
set(CUDA_KERNEL_OPTIONS "")
