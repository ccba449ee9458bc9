# A project of its own, since it needs Clang and only the parsers. `./dev fuzz` builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(gradwire_fuzz LANGUAGES CXX)
include(../cmake/Toolchain.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(pugixml REQUIRED)

file(GLOB formats CONFIGURE_DEPENDS ../scenario/formats/*.cpp)
add_executable(gradwire_fuzz parsers.cpp ${formats} ../scenario/files.cpp ../scenario/hugging_face.cpp
               ../scenario/json.cpp ../scenario/quantities.cpp ../validate/nccl_tests_text.cpp ../workloads/profile.cpp
               ../workloads/trace.cpp ../models/collective.cpp ../sim/units.cpp)
set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(gradwire_fuzz PRIVATE ${checks} -g1 -D_GLIBCXX_ASSERTIONS)
target_link_options(gradwire_fuzz PRIVATE ${checks})
target_include_directories(gradwire_fuzz PRIVATE ..)
target_link_libraries(gradwire_fuzz PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB pugixml::pugixml)
