# Sets `compression_option` if the HIP compiler can compress GPU code. A compiler may accept the
# flag and still lack zstd, so the check compiles a kernel.
option(GEMM_CORE_COMPRESS "Compress the GPU code if the compiler can" ON)

set(compression_option "")
set(compression_state "off (turned off)")
if(GEMM_CORE_COMPRESS)
  list(GET CMAKE_HIP_ARCHITECTURES 0 probe_arch)
  execute_process(
    COMMAND "${CMAKE_HIP_COMPILER}" -x hip --offload-arch=${probe_arch} --offload-compress -Werror
            --cuda-device-only -nogpuinc -nogpulib -c "${CMAKE_CURRENT_LIST_DIR}/probes/kernel.hip"
            -o "${PROJECT_BINARY_DIR}/CMakeFiles/probe-compression.o"
    RESULT_VARIABLE probe_status OUTPUT_QUIET ERROR_VARIABLE probe_log)
  if(probe_status EQUAL 0)
    set(compression_option --offload-compress)
    set(compression_state "on (--offload-compress)")
  else()
    hipship_first_error("${probe_log}" cause)
    set(compression_state "off (${cause})")
  endif()
endif()
hipship_summarize(GEMM_CORE_COMPRESS "${compression_state}")
