# A project of its own, since it needs Clang. `./dev fuzz` builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(gradwire_fuzz LANGUAGES CXX)
get_filename_component(PROJECT_SOURCE_DIR .. ABSOLUTE)
include(../cmake/Toolchain.cmake)
# The layers are one target here, and their file-local names may clash.
set(CMAKE_UNITY_BUILD OFF)
include(../cmake/Embed.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost REQUIRED CONFIG COMPONENTS filesystem iostreams)
find_package(pugixml REQUIRED)
find_package(yaml-cpp REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ../sim/*.cpp ../topologies/*.cpp ../models/*.cpp ../workloads/*.cpp
     ../scenario/*.cpp ../io/*.cpp)
list(FILTER sources EXCLUDE REGEX /models/packet/)
add_executable(gradwire_fuzz parsers.cpp ${sources})
gradwire_embed(gradwire_fuzz ../topologies/data/*.json ../models/data/*.json ../workloads/data/*.json
               ../validate/data/*)
set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(gradwire_fuzz PRIVATE ${checks} -O1 -g1 -D_GLIBCXX_ASSERTIONS)
target_link_options(gradwire_fuzz PRIVATE ${checks})
target_include_directories(gradwire_fuzz PRIVATE ..)
target_link_libraries(gradwire_fuzz PRIVATE Threads::Threads fmt::fmt nlohmann_json::nlohmann_json Boost::filesystem
                                            Boost::iostreams pugixml::pugixml
                                            $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
