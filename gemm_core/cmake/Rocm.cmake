# Decides which ROCm plugins are built. plugins/gpu reads the ROCM_* variables at the end.

# AMD's newer packages install each release as core-X.Y, and only some of them link it from above.
set(rocm_roots "")
foreach(root IN ITEMS ${ROCM_PATH} $ENV{ROCM_PATH} $ENV{ROCM_HOME} $ENV{HIP_PATH} /opt/rocm)
  file(GLOB releases "${root}/core-[0-9]*")
  list(SORT releases COMPARE NATURAL ORDER DESCENDING)
  list(APPEND rocm_roots "${root}" "${root}/core" ${releases})
endforeach()

# Returns ROCm's release, such as 10.0. The core reads it in the same way, in runtime_search.cpp.
# HIP's version only stands in where .info/version is missing: ROCm 10.0 has HIP 7.15.
function(gemm_core_find_rocm_release result)
  set(${result} "${hip_VERSION_MAJOR}.${hip_VERSION_MINOR}" PARENT_SCOPE)
  get_target_property(runtime hip::amdhip64 LOCATION)
  file(REAL_PATH "${runtime}" real_runtime)
  foreach(library IN ITEMS "${real_runtime}" "${runtime}")
    cmake_path(GET library PARENT_PATH directory)
    file(REAL_PATH "${directory}" directory)
    cmake_path(GET directory PARENT_PATH prefix)
    if(EXISTS "${prefix}/.info/version")
      file(READ "${prefix}/.info/version" text LIMIT 64)
      if(text MATCHES "^[ \t\r\n]*([0-9]+\\.[0-9]+)")
        set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()
endfunction()

# Returns the clang++ that hipconfig names, if there is one.
function(gemm_core_find_hip_compiler result)
  find_program(hipconfig hipconfig HINTS ${rocm_roots} PATH_SUFFIXES bin NO_CACHE)
  if(NOT hipconfig)
    return()
  endif()
  execute_process(COMMAND "${hipconfig}" --hipclangpath
                  OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  # Debian's HIP 5.7 names a directory where its clang has a version suffix.
  file(GLOB versioned "${directory}/clang++-[0-9]*")
  list(SORT versioned COMPARE NATURAL ORDER DESCENDING)
  foreach(compiler IN ITEMS "${directory}/clang++" ${versioned})
    if(EXISTS "${compiler}")
      set(${result} "${compiler}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Returns the architectures that the user set, or else those of this machine's GPUs. CMake's own
# default would be gfx906.
function(gemm_core_find_hip_architectures compiler result)
  foreach(variable IN ITEMS CMAKE_HIP_ARCHITECTURES GPU_TARGETS AMDGPU_TARGETS)
    if(NOT archs)
      set(archs "${${variable}}")
    endif()
  endforeach()
  if(NOT archs OR archs STREQUAL "native")
    file(REAL_PATH "${compiler}" compiler)
    cmake_path(REPLACE_FILENAME compiler amdgpu-arch OUTPUT_VARIABLE detector)
    execute_process(COMMAND "${detector}" OUTPUT_VARIABLE archs ERROR_QUIET)
  endif()
  string(TOLOWER "${archs}" archs)
  string(REGEX MATCHALL "[^ ,;\n]+" archs "${archs}")
  list(REMOVE_DUPLICATES archs)
  set(${result} "${archs}" PARENT_SCOPE)
endfunction()

macro(gemm_core_find_rocm_package package)
  # HINTS would not reach the packages that this one finds in turn, such as hipblas-common.
  set(users_prefixes "$ENV{CMAKE_PREFIX_PATH}")
  string(JOIN ":" prefixes ${users_prefixes} ${rocm_roots})
  set(ENV{CMAKE_PREFIX_PATH} "${prefixes}")
  find_package(${package} CONFIG QUIET)
  set(ENV{CMAKE_PREFIX_PATH} "${users_prefixes}")
  if(${package}_FOUND)
    set(feature_detail "${package} ${${package}_VERSION}")
  elseif(${package}_NOT_FOUND_MESSAGE)
    set(feature_missing "${${package}_NOT_FOUND_MESSAGE}")
  else()
    set(feature_missing "the CMake package ${package} was not found")
  endif()
endmacro()

# Finds the HIP compiler and enables the HIP language, or sets feature_missing to the reason.
macro(gemm_core_find_hip)
  set(hip_compiler "${CMAKE_HIP_COMPILER}")
  if(NOT hip_compiler)
    set(hip_compiler "$ENV{HIPCXX}")
  endif()
  if(NOT hip_compiler)
    gemm_core_find_hip_compiler(hip_compiler)
  endif()
  gemm_core_find_hip_architectures("${hip_compiler}" hip_archs)
  # Called by this path, Debian's clang 17 tells CMake that HIP is in /usr/local.
  if(NOT CMAKE_HIP_COMPILER_ROCM_ROOT AND hip_compiler MATCHES "^/usr/lib/llvm-"
     AND EXISTS /usr/share/hip/version)
    set(CMAKE_HIP_COMPILER_ROCM_ROOT /usr)
  endif()

  if(NOT hip_compiler)
    set(feature_missing "no HIP compiler was found; set CMAKE_HIP_COMPILER or ROCM_PATH")
  elseif(NOT hip_archs)
    set(feature_missing "no AMD GPU is here to build for; set CMAKE_HIP_ARCHITECTURES")
  else()
    gemm_core_try_language(HIP "${hip_compiler}" "${hip_archs}")
  endif()
  if(NOT feature_missing)
    set(CMAKE_HIP_ARCHITECTURES "${hip_archs}")
    enable_language(HIP)
    gemm_core_find_rocm_package(hip)
    # The libraries must not come from another of the releases that are side by side.
    file(REAL_PATH "${hip_DIR}" hip_directory)
    if(hip_directory MATCHES "^(.*/core-[0-9.]+)/lib/cmake/hip$")
      set(rocm_roots "${CMAKE_MATCH_1}")
    endif()
    string(REPLACE ";" " " feature_detail "${feature_detail} for ${hip_archs}")
  endif()
endmacro()

hipship_feature(GEMM_CORE_HIP "Our kernels for AMD GPUs"
  FIND gemm_core_find_hip
  PROBE cmake/probes/hip.cpp LIBRARIES hip::host)
hipship_feature(GEMM_CORE_ROCBLAS "The rocBLAS back end" NEEDS GEMM_CORE_HIP
  FIND gemm_core_find_rocm_package rocblas
  PROBE cmake/probes/rocblas.cpp LIBRARIES roc::rocblas hip::host)
hipship_feature(GEMM_CORE_HIPBLASLT "The hipBLASLt back end" NEEDS GEMM_CORE_HIP
  FIND gemm_core_find_rocm_package hipblaslt
  PROBE cmake/probes/hipblaslt.cpp LIBRARIES roc::hipblaslt hip::host)

set(ROCM_PLUGINS "")
if(GEMM_CORE_HIP_ENABLED)
  list(APPEND ROCM_PLUGINS "hip|kernel_backend.cpp")
endif()
if(GEMM_CORE_ROCBLAS_ENABLED)
  list(APPEND ROCM_PLUGINS "rocblas|blas_backend.cpp|roc::rocblas")
endif()
if(GEMM_CORE_HIPBLASLT_ENABLED)
  list(APPEND ROCM_PLUGINS "hipblaslt|lt_backend.cpp|roc::hipblaslt")
endif()
set(ROCM_LANGUAGE HIP)
set(ROCM_RUNTIME hip::host)
set(ROCM_KERNEL_OPTIONS -cuid=gemm_core_kernels) # by default a hash of the source's path
if(GEMM_CORE_HIP_ENABLED)
  gemm_core_find_rocm_release(rocm_release)
  set(ROCM_DIRECTORY rocm${rocm_release})
  include(Compression)
  list(APPEND ROCM_KERNEL_OPTIONS ${compression_option})
endif()
