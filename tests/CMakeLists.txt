find_package(GTest REQUIRED)
find_package(ZLIB REQUIRED)
find_library(SIMGRID simgrid REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(gradwire_tests ${sources})
target_include_directories(gradwire_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_tests PRIVATE gradwire_app GTest::gmock GTest::gtest_main ZLIB::ZLIB ${SIMGRID})
# The packet engine looks for its program beside the running one.
file(CREATE_LINK ../gradwire-packet ${CMAKE_CURRENT_BINARY_DIR}/gradwire-packet SYMBOLIC)
if(TARGET gradwire-packet)
  add_dependencies(gradwire_tests gradwire-packet)
endif()

# Tests run in the repository's root, where they find examples/ and docs/.
foreach(shard 0 1 2 3)
  add_test(NAME tests_${shard} COMMAND gradwire_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(tests_${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()
