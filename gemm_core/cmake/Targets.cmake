# The settings for compiling, linking and installing every shared object.
include(GNUInstallDirs)

set(GEMM_CORE_SOVERSION 0)
set(GEMM_CORE_PLUGIN_FOLDER gemm-core-${GEMM_CORE_SOVERSION})
if(SKBUILD)
  set(GEMM_CORE_LIBDIR gemm_core/lib)
else()
  set(GEMM_CORE_LIBDIR "${CMAKE_INSTALL_LIBDIR}")
endif()

foreach(language IN ITEMS CXX HIP CUDA)
  set(CMAKE_${language}_STANDARD 17)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# An RPATH into the build machine would leave its length in the installed file.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

# Gives a target the common options, and the version script that limits its exported symbols.
function(gemm_core_shared_object target version_script)
  set(script "${PROJECT_SOURCE_DIR}/cmake/${version_script}")
  target_include_directories(${target} PRIVATE
    "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/plugins")
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
  # Before glibc 2.34, dl and pthread are libraries of their own.
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} pthread)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

# Adds the plugin target gemm_core_<backend> from the sources that follow, and installs it.
function(gemm_core_add_plugin backend directory)
  add_library(gemm_core_${backend} MODULE ${ARGN})
  gemm_core_shared_object(gemm_core_${backend} plugin.map)
  # rocBLAS looks for its kernel files beside the last loaded file with "rocblas.so" in its name.
  set_target_properties(gemm_core_${backend} PROPERTIES OUTPUT_NAME gemm_core_${backend}_plugin)
  install(TARGETS gemm_core_${backend}
          DESTINATION "${GEMM_CORE_LIBDIR}/${GEMM_CORE_PLUGIN_FOLDER}/${directory}")
endfunction()
