include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The layers are linked in and hidden, so a project that uses it needs none of their dependencies' headers.
add_library(gradwire_library SHARED gradwire.cpp)
target_link_libraries(gradwire_library PRIVATE gradwire_studies)
target_link_options(gradwire_library PRIVATE LINKER:--exclude-libs,ALL)
target_compile_options(gradwire_library PRIVATE ${GRADWIRE_COLD_FLAGS})
target_compile_features(gradwire_library INTERFACE cxx_std_17)
target_include_directories(gradwire_library PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                                                   $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(gradwire_library PROPERTIES OUTPUT_NAME gradwire EXPORT_NAME gradwire VERSION ${PROJECT_VERSION}
                                                  SOVERSION ${PROJECT_VERSION_MAJOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gradwire)
write_basic_package_version_file(gradwire-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS gradwire_library EXPORT gradwire)
install(DIRECTORY gradwire TYPE INCLUDE)
install(EXPORT gradwire NAMESPACE gradwire:: FILE gradwire-config.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradwire-config-version.cmake DESTINATION ${package_folder})
