find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS bindings.cpp)
# clang-tidy looks a file up by its own name.
set_target_properties(_core nanobind-static PROPERTIES UNITY_BUILD OFF)
target_compile_options(nanobind-static PRIVATE -w)
target_compile_options(_core PRIVATE ${GRADWIRE_COLD_FLAGS})
target_compile_definitions(_core PRIVATE GRADWIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE gradwire_app)

# The wheel carries every library that a bare Linux lacks. The old kind of search path covers their needs as well.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core RUNTIME_DEPENDENCY_SET carried LIBRARY DESTINATION gradwire COMPONENT python)
install(RUNTIME_DEPENDENCY_SET carried PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|z|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so"
        LIBRARY DESTINATION gradwire/lib COMPONENT python)
