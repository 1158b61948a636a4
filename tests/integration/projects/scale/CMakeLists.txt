cmake_minimum_required(VERSION 3.25)
project(scale HIP)

option(SCALE_BANNER "Export scale_banner()" OFF)
message(STATUS "jobs: $ENV{CMAKE_BUILD_PARALLEL_LEVEL} and $ENV{MAX_JOBS}")

add_library(scale SHARED src/scale.hip)
if(SCALE_BANNER)
  target_compile_definitions(scale PRIVATE SCALE_BANNER)
endif()
install(TARGETS scale DESTINATION scale)
