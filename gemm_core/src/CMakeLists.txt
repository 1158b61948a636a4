# Builds and installs libgemm_core, with its headers and its CMake and pkg-config files.
add_library(gemm_core SHARED
  api.cpp arguments.cpp backend_plan.cpp backend_policy.cpp call_log.cpp fork_safety.cpp log.cpp
  planner.cpp plugin_loader.cpp request.cpp runtime_search.cpp shared_object.cpp system_info.cpp
  tensor.cpp tuning_file.cpp)
add_library(gemm_core::gemm_core ALIAS gemm_core)
gemm_core_shared_object(gemm_core core.map)
target_link_options(gemm_core PRIVATE LINKER:-z,nodelete) # its plugins are never closed either
target_include_directories(gemm_core INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_definitions(gemm_core PRIVATE
  GEMM_CORE_VERSION="${PROJECT_VERSION}" GEMM_CORE_PLUGIN_FOLDER="${GEMM_CORE_PLUGIN_FOLDER}")
# As one translation unit, it compiles in half the time and a call's checks are inlined.
set_target_properties(gemm_core PROPERTIES
  SOVERSION ${GEMM_CORE_SOVERSION} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Nearly all of it runs once per plan, so -O3 would only cost compile time.
target_compile_options(gemm_core PRIVATE "$<$<CONFIG:Release>:-O2>")

install(DIRECTORY "${PROJECT_SOURCE_DIR}/tuning"
        DESTINATION "${GEMM_CORE_LIBDIR}/${GEMM_CORE_PLUGIN_FOLDER}" FILES_MATCHING PATTERN *.tuning)

if(SKBUILD)
  # A wheel cannot hold links, so it has only the file that the soname names.
  install(TARGETS gemm_core LIBRARY DESTINATION "${GEMM_CORE_LIBDIR}" NAMELINK_SKIP)
  return()
endif()

set_target_properties(gemm_core PROPERTIES VERSION ${PROJECT_VERSION})
install(TARGETS gemm_core EXPORT gemm_core)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/" TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(config_directory "${CMAKE_INSTALL_LIBDIR}/cmake/gemm_core")
write_basic_package_version_file(gemm_coreConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT gemm_core NAMESPACE gemm_core:: FILE gemm_coreConfig.cmake
        DESTINATION "${config_directory}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/gemm_coreConfigVersion.cmake"
        DESTINATION "${config_directory}")

file(RELATIVE_PATH to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(gemm-core.pc.in gemm-core.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/gemm-core.pc"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
