# The whole program as WebAssembly. It is a project of its own, since it needs Emscripten. web/build runs it.
cmake_minimum_required(VERSION 3.22)
file(STRINGS ../CMakeLists.txt version REGEX "^project")
string(REGEX MATCH "[0-9.]+" version ${version})
project(gradwire_web VERSION ${version} LANGUAGES CXX)
get_filename_component(PROJECT_SOURCE_DIR .. ABSOLUTE)
include(../cmake/Toolchain.cmake)
include(../cmake/Embed.cmake)
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

# These libraries are all headers, so the host's copies serve. Links keep the rest of its headers out of sight.
set(libraries ${PROJECT_BINARY_DIR}/libraries)
file(MAKE_DIRECTORY ${libraries})
foreach(header fmt/core.h nlohmann/json.hpp CLI/App.hpp Eigen/Core boost/version.hpp fast_float/fast_float.h
               toml++/toml.h)
  unset(prefix)
  find_path(prefix ${header} PATHS /usr/include /usr/local/include PATH_SUFFIXES eigen3 NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  if(NOT prefix)
    message(FATAL_ERROR "${header} is missing. ./dev web installs it on Debian; elsewhere, install its library.")
  endif()
  get_filename_component(folder ${header} DIRECTORY)
  file(CREATE_LINK ${prefix}/${folder} ${libraries}/${folder} SYMBOLIC)
endforeach()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${libraries})
add_compile_definitions(FMT_CONSTEVAL= GRADWIRE_VERSION="${PROJECT_VERSION}")
add_compile_options(-fwasm-exceptions -Wno-shadow -Wno-unused-command-line-argument "SHELL:-Xclang -fno-pch-timestamp")

# What a browser cannot do. The file of the same name in engine/ takes the place of each.
set(replaced models/engine/subprocess io/import/gzip io/import/nccl_xml studies/parallel app/progress)

add_executable(engine engine/main.cpp engine/libraries.cpp ../cmake/fmt_library.cpp)
set_target_properties(engine PROPERTIES UNITY_BUILD OFF)
target_compile_options(engine PRIVATE -O1)

# add_layers(OPTIONS ... HEADERS ... LAYERS ...): the layers share those headers, which are compiled once.
function(add_layers)
  cmake_parse_arguments(GROUP "" "" "OPTIONS;HEADERS;LAYERS" ${ARGN})
  list(GET GROUP_LAYERS 0 first)
  foreach(layer IN LISTS GROUP_LAYERS)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${layer}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/(models/packet/|validate/harness/|app/main.cpp)")
    foreach(file IN LISTS replaced)
      get_filename_component(name ${file} NAME)
      list(TRANSFORM sources REPLACE "^.*/${file}\\.cpp$" ${CMAKE_CURRENT_SOURCE_DIR}/engine/${name}.cpp)
    endforeach()
    add_library(${layer} OBJECT ${sources})
    target_compile_options(${layer} PRIVATE ${GROUP_OPTIONS})
    target_link_libraries(engine PRIVATE ${layer})
    if(layer STREQUAL first)
      target_precompile_headers(${layer} PRIVATE engine/prelude.h ${GROUP_HEADERS})
    else()
      target_precompile_headers(${layer} REUSE_FROM ${first})
    endif()
  endforeach()
endfunction()

set(headers <algorithm> <cmath> <functional> <map> <memory> <numeric> <optional> <ranges> <set> <span> <sstream>
            <unordered_map> <variant> <vector> <fmt/format.h>)
add_layers(OPTIONS -O2 HEADERS ${headers} LAYERS sim topologies models workloads)
add_layers(OPTIONS -O1 -fno-inline-functions HEADERS ${headers} <fstream> <nlohmann/json.hpp>
           LAYERS scenario io studies validate report app)

set_source_files_properties(../io/import/jobs/toml.cpp ../io/import/jobs/yaml.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Debian has yaml-cpp only as machine code, so web/build fetches its source.
file(GLOB sources ${YAML_CPP_SOURCE}/src/*.cpp)
add_library(yaml OBJECT ${sources})
set_target_properties(yaml PROPERTIES UNITY_BUILD_BATCH_SIZE 0 COMPILE_OPTIONS -w)
target_include_directories(yaml SYSTEM PUBLIC ${YAML_CPP_SOURCE}/include)
target_link_libraries(io PRIVATE yaml)
target_link_libraries(engine PRIVATE yaml)

gradwire_embed(engine ../topologies/data/*.json ../models/data/*.json ../workloads/data/*.json ../validate/data/*
               ../validate/reference/*.jsonl ../validate/measurements/h100-kernels.json ../report/assets/*)
gradwire_embed_digest(engine ../sim/*.cpp ../topologies/*.cpp ../models/*.cpp ../workloads/*.cpp ../scenario/*.cpp)

# Above -O1 the link runs wasm-opt, and conda-forge's is too old for its Clang. With the stack first in memory, an
# overflow stops the program instead of spoiling its data.
target_link_options(engine PRIVATE -O1 -fwasm-exceptions --no-entry -sMODULARIZE -sEXPORT_NAME=createEngine
                    -sENVIRONMENT=worker,node -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=8MB
                    -Wl,--stack-first -sEXPORTED_RUNTIME_METHODS=FS -sDYNAMIC_EXECUTION=0)
