cmake_minimum_required(VERSION 3.22)
project(gradwire VERSION 0.1.0 LANGUAGES CXX)

option(GRADWIRE_TESTS "Build the tests" ON)
option(GRADWIRE_WERROR "Treat warnings as errors" OFF)
option(GRADWIRE_STATIC "Link the program statically, if the libraries allow it" ON)
option(GRADWIRE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)
include(cmake/Embed.cmake)
include(cmake/Packages.cmake)
include(cmake/Program.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(CLI11 REQUIRED)
find_package(Boost REQUIRED CONFIG COMPONENTS filesystem iostreams)
find_package(pugixml REQUIRED)
# yaml-cpp's own target has had two names. toml++ is used as headers alone.
find_library(GRADWIRE_YAML yaml-cpp REQUIRED)
find_path(GRADWIRE_YAML_FOLDER yaml-cpp/yaml.h REQUIRED)
find_path(GRADWIRE_TOML_FOLDER toml++/toml.h REQUIRED)

# Each layer sees only those before it.
gradwire_layer(sim HOT LIBRARIES fmt::fmt)
gradwire_layer(topologies HOT)
gradwire_layer(models HOT LIBRARIES Boost::filesystem Threads::Threads)
gradwire_layer(workloads HOT)
gradwire_layer(scenario)
gradwire_layer(io LIBRARIES nlohmann_json::nlohmann_json Boost::iostreams pugixml::pugixml ${GRADWIRE_YAML})
gradwire_layer(studies LIBRARIES Eigen3::Eigen)
gradwire_layer(validate)
gradwire_layer(report)
gradwire_layer(app LIBRARIES CLI11::CLI11)

target_include_directories(gradwire_io SYSTEM PRIVATE ${GRADWIRE_YAML_FOLDER} ${GRADWIRE_TOML_FOLDER})
set_source_files_properties(io/import/jobs/toml.cpp io/import/jobs/yaml.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Traces run to gigabytes, and every run reads presets, intervals and measured steps.
set_source_files_properties(io/import/json_records.cpp io/import/words.cpp io/catalog.cpp io/validated_errors.cpp
                            PROPERTIES COMPILE_OPTIONS "${GRADWIRE_HOT_FLAGS}")

gradwire_embed(gradwire_io topologies/data/*.json models/data/*.json workloads/data/*.json validate/data/*
               validate/reference/*.jsonl validate/measurements/h100-kernels.json report/assets/*)
gradwire_embed_digest(gradwire_io sim/*.cpp topologies/*.cpp models/*.cpp workloads/*.cpp scenario/*.cpp)
target_compile_definitions(gradwire_app PRIVATE GRADWIRE_VERSION="${PROJECT_VERSION}")

gradwire_program(gradwire app/main.cpp)

# SKBUILD is set when pip builds the Python package.
if(SKBUILD)
  add_subdirectory(python)
  return()
endif()
install(TARGETS gradwire)
add_subdirectory(library)
add_subdirectory(models/packet)

if(GRADWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(simgrid_ring EXCLUDE_FROM_ALL bench/simgrid_ring.cpp)
  target_link_libraries(simgrid_ring PRIVATE ${SIMGRID})
endif()
