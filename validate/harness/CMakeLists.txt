# A project of its own, in C++17, so that it builds on a cluster with only CMake, nlohmann/json, the CUDA
# Toolkit and NCCL.
cmake_minimum_required(VERSION 3.20)
project(gradwire-probe CXX)

option(PROBE_GPU "Build gradwire-probe itself, which needs CUDA and NCCL" ON)
option(PROBE_TESTS "Build the tests, which need GoogleTest and no GPU" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
find_package(Threads REQUIRED)
find_package(nlohmann_json 3.9 QUIET)
if(NOT nlohmann_json_FOUND)
  message(FATAL_ERROR "nlohmann/json 3.9 or later was not found. Install nlohmann-json3-dev (Debian, Ubuntu), json-devel "
                      "(Fedora, EPEL) or nlohmann_json (conda-forge), or add its prefix to CMAKE_PREFIX_PATH.")
endif()

file(GLOB host_sources CONFIGURE_DEPENDS host/*.cpp)
add_library(probe_host OBJECT ${host_sources})
target_include_directories(probe_host PUBLIC .)
target_link_libraries(probe_host PUBLIC nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

if(PROBE_GPU)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 75-virtual)  # the driver compiles the last for any other GPU
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  find_package(CUDAToolkit 11.8 REQUIRED)
  include(nccl.cmake)

  file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp)
  add_executable(gradwire-probe main.cpp gpu/kernels.cu ${gpu_sources})
  target_include_directories(gradwire-probe SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(gradwire-probe PRIVATE probe_host CUDA::cublasLt CUDA::cudart_static)
  # NCCL is opened at run time, from the run path. Exports let its sockets reach the probe's connect(), for pacing.
  get_filename_component(nccl_directory ${NCCL_LIBRARY} DIRECTORY)
  set_target_properties(gradwire-probe PROPERTIES BUILD_RPATH ${nccl_directory} ENABLE_EXPORTS ON)
endif()

if(PROBE_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/*.cpp)
  add_executable(probe_tests ${test_sources})
  target_link_libraries(probe_tests PRIVATE probe_host GTest::gtest_main)
  if(PROBE_GPU)
    add_dependencies(probe_tests gradwire-probe)
    target_compile_definitions(probe_tests PRIVATE PROBE_PROGRAM="$<TARGET_FILE:gradwire-probe>")
  endif()
endif()
