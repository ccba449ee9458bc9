# A file's constants as C++ initialisers. Parsing them at every start would take longer than a small simulation.
function(gradwire_constants_in text result)
  set(entries "")
  string(JSON count LENGTH "${text}")
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON name MEMBER "${text}" ${index})
    string(JSON entry GET "${text}" ${name})
    string(APPEND entries "{.name = \"${name}\"sv")
    foreach(key value low high prior unit status source fitted_to renamed_to retired)
      string(JSON value ERROR_VARIABLE is_missing GET "${entry}" ${key})
      if(is_missing)
        continue()
      elseif(key MATCHES "^(value|low|high|prior)$")
        string(APPEND entries ", .${key} = ${value}")
      else()
        string(APPEND entries ", .${key} = R\"embedded(${value})embedded\"sv")
      endif()
    endforeach()
    string(APPEND entries "},\n")
  endforeach()
  set(${result} "${${result}}${entries}" PARENT_SCOPE)
endfunction()

# gradwire_embed(TARGET PATTERN...) builds data files into the program; io/embedded.h reads them.
function(gradwire_embed target)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  list(SORT files)
  set(entries "")
  set(constants "")
  foreach(file IN LISTS files)
    file(READ ${PROJECT_SOURCE_DIR}/${file} text)
    string(APPEND entries "{\"${file}\"sv, R\"embedded(${text})embedded\"sv},\n")
    if(file MATCHES "^models/data/")
      gradwire_constants_in("${text}" constants)
    endif()
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})

  set(source ${PROJECT_BINARY_DIR}/embedded_files.cpp)
  file(WRITE ${source}.new "#include \"io/embedded.h\"
using namespace std::literals;
std::span<const gradwire::EmbeddedFile> gradwire::embedded_files() {
static constexpr EmbeddedFile kFiles[] = {\n${entries}};
return kFiles;
}
std::span<const gradwire::EmbeddedConstant> gradwire::embedded_constants() {
static constexpr EmbeddedConstant kConstants[] = {\n${constants}};
return kConstants;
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
