# Optional parts, each with an AUTO/ON/OFF option that a compile-and-link probe decides.

# gemm_core_feature(<option> <description> FIND <macro> [<argument>...] PROBE <source>
#                   [NEEDS <option>] [LIBRARIES <target>...] [DEFINITIONS <definition>...])
#
# Sets <option>_ENABLED. The FIND macro makes the targets, and sets `feature_missing` to the cause if
# it cannot; it may set `feature_detail` for the summary. Nothing is searched for an option that is
# OFF. This is a macro because enable_language() must not be called from a function.
macro(gemm_core_feature option description)
  cmake_parse_arguments(feature "" "NEEDS;PROBE" "FIND;LIBRARIES;DEFINITIONS" ${ARGN})
  _gemm_core_read_mode(${option} "${description}" feature_mode)
  set(feature_missing "")
  set(feature_detail "")
  if(feature_mode STREQUAL "OFF")
    set(feature_missing "turned off")
  elseif(feature_NEEDS AND NOT ${feature_NEEDS}_ENABLED)
    set(feature_missing "needs ${feature_NEEDS}")
    if(feature_mode STREQUAL "ON")
      string(APPEND feature_missing ", which is off: ${${feature_NEEDS}_MISSING}")
    endif()
  else()
    list(POP_FRONT feature_FIND feature_finder)
    cmake_language(CALL ${feature_finder} ${feature_FIND})
    if(NOT feature_missing)
      _gemm_core_probe(${option} feature_missing)
    endif()
  endif()

  set(${option}_MISSING "${feature_missing}")
  if(NOT feature_missing)
    set(${option}_ENABLED TRUE)
    gemm_core_summarize(${option} "on (${feature_detail})")
  elseif(feature_mode STREQUAL "ON")
    message(FATAL_ERROR "${option} is ON, but cannot be built: ${feature_missing}")
  else()
    set(${option}_ENABLED FALSE)
    gemm_core_summarize(${option} "off (${feature_missing})")
  endif()
endmacro()

# For FIND macros. enable_language() ends the configuration if the compiler does not work, so one
# that we found ourselves is first tried in a project of its own. One that the user named is trusted.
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
    _gemm_core_first_error("${log}" cause)
    set(feature_missing "${compiler} does not work: ${cause}" PARENT_SCOPE)
  endif()
endfunction()

function(gemm_core_summarize label state)
  string(LENGTH "${label}" length)
  math(EXPR padding "21 - ${length}")
  string(REPEAT " " ${padding} gap)
  set_property(GLOBAL APPEND_STRING PROPERTY GEMM_CORE_SUMMARY "\n     ${label}${gap}${state}")
endfunction()

function(gemm_core_print_summary)
  get_property(summary GLOBAL PROPERTY GEMM_CORE_SUMMARY)
  message(STATUS "gemm-core ${PROJECT_VERSION}:${summary}")
endfunction()

# The first line of a build log that says what went wrong.
function(_gemm_core_first_error log result)
  if(log MATCHES "[^\n]*(error:|undefined reference|undefined symbol|cannot find)[^\n]*")
    string(STRIP "${CMAKE_MATCH_0}" line)
  elseif(log MATCHES "CMake Error[^\n]*((\n+ [^\n]*)+)")
    string(STRIP "${CMAKE_MATCH_1}" line)
    string(REGEX REPLACE "[\n ]+" " " line "${line}")
  else()
    set(line "see the configure log in ${CMAKE_BINARY_DIR}/CMakeFiles")
  endif()
  set(${result} "${line}" PARENT_SCOPE)
endfunction()

function(_gemm_core_read_mode option description result)
  set(${option} AUTO CACHE STRING "${description}: AUTO, ON or OFF")
  if(DEFINED CACHE{${option}})
    set_property(CACHE ${option} PROPERTY STRINGS AUTO ON OFF)
  endif()
  string(TOUPPER "${${option}}" mode)
  if(mode MATCHES "^(ON|TRUE|YES|1)$")
    set(mode ON)
  elseif(mode MATCHES "^(OFF|FALSE|NO|0)$")
    set(mode OFF)
  elseif(NOT mode STREQUAL "AUTO")
    message(FATAL_ERROR "${option} must be AUTO, ON or OFF, not '${${option}}'")
  endif()
  set(${result} ${mode} PARENT_SCOPE)
endfunction()

# Only success is cached, so that a library installed later is noticed.
function(_gemm_core_probe option missing)
  if(${option}_PROBE_PASSED)
    return()
  endif()
  list(TRANSFORM feature_DEFINITIONS PREPEND -D)
  try_compile(${option}_PROBE_PASSED
    SOURCES "${PROJECT_SOURCE_DIR}/cmake/probes/${feature_PROBE}"
    COMPILE_DEFINITIONS ${feature_DEFINITIONS}
    LINK_LIBRARIES ${feature_LIBRARIES}
    LINK_OPTIONS LINKER:--allow-shlib-undefined # the libraries' own needs are not ours to find
    OUTPUT_VARIABLE log)
  if(NOT ${option}_PROBE_PASSED)
    _gemm_core_first_error("${log}" cause)
    set(${missing} "a test program does not build: ${cause}" PARENT_SCOPE)
  endif()
endfunction()
