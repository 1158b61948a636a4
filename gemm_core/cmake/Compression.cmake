# Sets `compression_option` if the HIP compiler can compress GPU code in a form that the runtime
# loads. A compiler may accept the flag and still lack zstd, so the check compiles a kernel.
option(GEMM_CORE_COMPRESS "Compress the GPU code if the compiler and the runtime can" ON)

set(compression_option "")
set(compression_state "off (turned off)")
if(GEMM_CORE_COMPRESS)
  list(GET CMAKE_HIP_ARCHITECTURES 0 probe_arch)
  set(probe_file "${PROJECT_BINARY_DIR}/CMakeFiles/probe-compression.o")
  execute_process(
    COMMAND "${CMAKE_HIP_COMPILER}" -x hip --offload-arch=${probe_arch} --offload-compress -Werror
            --cuda-device-only -nogpuinc -nogpulib -c "${CMAKE_CURRENT_LIST_DIR}/probes/kernel.hip"
            -o "${probe_file}"
    RESULT_VARIABLE probe_status OUTPUT_QUIET ERROR_VARIABLE probe_log)
  if(probe_status EQUAL 0)
    # The version of the bundle's format follows "CCOB". Version 1 crashes HIP 6.2 and 6.3.
    file(READ "${probe_file}" bundle_version OFFSET 4 LIMIT 1 HEX)
    if((bundle_version STREQUAL "02" AND hip_VERSION VERSION_GREATER_EQUAL 6.2)
       OR (bundle_version STREQUAL "03" AND hip_VERSION VERSION_GREATER_EQUAL 7.1))
      set(compression_option --offload-compress)
      set(compression_state "on (--offload-compress)")
    else()
      set(compression_state "off (HIP ${hip_VERSION} may not load bundle format ${bundle_version})")
    endif()
  else()
    hipship_first_error("${probe_log}" cause)
    set(compression_state "off (${cause})")
  endif()
endif()
hipship_summarize(GEMM_CORE_COMPRESS "${compression_state}")
