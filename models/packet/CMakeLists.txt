# gradwire-packet links ns-3, so the built program is under the GPL, version 2. gradwire only starts it.
# ns-3's interfaces change with each release, and its own CMake package asks for libraries that are not needed here.
find_path(NS3_INCLUDE ns3/simulator.h)
set(libraries "")
foreach(module core network internet)
  find_library(NS3_${module} libns3-${module}.so.37)
  if(NOT NS3_${module} OR NOT NS3_INCLUDE)
    message(STATUS "ns-3.37 (libns3-dev) was not found, so gradwire-packet is not built")
    return()
  endif()
  list(APPEND libraries ${NS3_${module}})
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(gradwire-packet ${sources})
# Some of ns-3.37's headers fail under C++20.
set_target_properties(gradwire-packet PROPERTIES CXX_STANDARD 17 UNITY_BUILD ${GRADWIRE_HOT_UNITY}
                                                 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(gradwire-packet PRIVATE ${GRADWIRE_HOT_FLAGS})
target_include_directories(gradwire-packet PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(gradwire-packet SYSTEM PRIVATE ${NS3_INCLUDE})
target_link_libraries(gradwire-packet PRIVATE ${libraries})
add_dependencies(gradwire gradwire-packet)
install(TARGETS gradwire-packet)
