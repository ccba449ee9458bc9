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
foreach(header fmt/core.h nlohmann/json.hpp CLI/App.hpp Eigen/Core boost/version.hpp fast_float/fast_float.h)
  unset(prefix)
  find_path(prefix ${header} PATHS /usr/include /usr/local/include /opt/homebrew/include PATH_SUFFIXES eigen3
            NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  get_filename_component(folder ${header} DIRECTORY)
  file(CREATE_LINK ${prefix}/${folder} ${libraries}/${folder} SYMBOLIC)
endforeach()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${libraries})
add_compile_definitions(FMT_HEADER_ONLY FMT_CONSTEVAL=)
add_compile_options(-fwasm-exceptions -Wno-unused-command-line-argument
                    "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/engine/from_chars.h")

# What a browser cannot do. The file of the same name in engine/ takes the place of each.
set(replaced models/engine/subprocess io/import/gzip io/import/nccl_xml studies/parallel app/progress)

add_executable(engine engine/main.cpp engine/from_chars.cpp)
foreach(layer sim topologies models workloads scenario io studies validate report app)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${layer}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(models/packet/|validate/harness/|app/main.cpp)")
  foreach(file IN LISTS replaced)
    get_filename_component(name ${file} NAME)
    list(TRANSFORM sources REPLACE "^.*/${file}\\.cpp$" ${CMAKE_CURRENT_SOURCE_DIR}/engine/${name}.cpp)
  endforeach()
  add_library(${layer} OBJECT ${sources})
  target_link_libraries(engine PRIVATE ${layer})
  if(layer MATCHES "sim|topologies|models|workloads")
    target_compile_options(${layer} PRIVATE -O2)
  else()
    target_compile_options(${layer} PRIVATE -O1 -fno-inline-functions)
  endif()
endforeach()
target_compile_definitions(app PRIVATE GRADWIRE_VERSION="${PROJECT_VERSION}")

gradwire_embed(engine ../topologies/data/*.json ../models/data/*.json ../workloads/data/*.json ../validate/data/*
               ../validate/reference/*.jsonl ../validate/measurements/h100-kernels.json ../report/assets/*)
gradwire_embed_digest(engine ../sim/*.cpp ../topologies/*.cpp ../models/*.cpp ../workloads/*.cpp ../scenario/*.cpp)

# Above -O1 the link runs wasm-opt, and conda-forge's is too old for its Clang.
set_target_properties(engine PROPERTIES UNITY_BUILD OFF)
target_link_options(engine PRIVATE -O1 -fwasm-exceptions --no-entry -sMODULARIZE -sEXPORT_NAME=createEngine
                    -sENVIRONMENT=worker,node -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=8MB
                    -Wl,--stack-first -sEXPORTED_RUNTIME_METHODS=FS -sDYNAMIC_EXECUTION=0)
