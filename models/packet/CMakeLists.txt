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

# Some of ns-3.37's headers fail under C++20, so the files that include them are compiled apart.
set(on_ns3 ${CMAKE_CURRENT_SOURCE_DIR}/tcp.cpp ${CMAKE_CURRENT_SOURCE_DIR}/ns3_clock.cpp)
add_library(gradwire_packet_tcp OBJECT ${on_ns3})
set_target_properties(gradwire_packet_tcp PROPERTIES CXX_STANDARD 17)
target_include_directories(gradwire_packet_tcp SYSTEM PRIVATE ${NS3_INCLUDE})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${on_ns3})
add_executable(gradwire-packet ${sources})
# As one unit, the clock, the fabric and the protocols are inlined into each other.
set_target_properties(gradwire-packet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(target gradwire-packet gradwire_packet_tcp)
  target_compile_options(${target} PRIVATE ${GRADWIRE_HOT_FLAGS})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
endforeach()
target_link_libraries(gradwire-packet PRIVATE gradwire_packet_tcp ${libraries})
add_dependencies(gradwire gradwire-packet)
install(TARGETS gradwire-packet)
