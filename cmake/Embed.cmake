# gradwire_embed(TARGET PATTERN...) builds data files into the program; io/embedded.h reads them.
function(gradwire_embed target)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  list(SORT files)
  set(entries "")
  foreach(file IN LISTS files)
    file(READ ${PROJECT_SOURCE_DIR}/${file} text)
    string(APPEND entries "{\"${file}\"sv, R\"embedded(${text})embedded\"sv},\n")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})

  set(source ${PROJECT_BINARY_DIR}/embedded_files.cpp)
  file(WRITE ${source}.new "#include \"io/embedded.h\"
using namespace std::literals;
std::span<const gradwire::EmbeddedFile> gradwire::embedded_files() {
static constexpr EmbeddedFile kFiles[] = {\n${entries}};
return kFiles;
}\n")
  file(COPY_FILE ${source}.new ${source} ONLY_IF_DIFFERENT)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
  target_sources(${target} PRIVATE ${source})
endfunction()

# gradwire_embed_digest(TARGET PATTERN...) builds in a digest of these sources, as model_digest().
function(gradwire_embed_digest target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(source ${PROJECT_BINARY_DIR}/embedded_files_digest.cpp)
  add_custom_command(OUTPUT ${source} DEPENDS ${sources} VERBATIM COMMENT "Digesting the model's sources"
                     COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source} "-DSOURCES=${sources}"
                             -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ModelDigest.cmake)
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
