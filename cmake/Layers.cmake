# gradwire_layer(FOLDER [HOT] [LIBRARIES ...]) makes the library gradwire_FOLDER from a folder's sources.
# Its include path holds links to that folder and the earlier layers alone, so a wrong include fails to build.
function(gradwire_layer folder)
  cmake_parse_arguments(LAYER "HOT" "" "LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  # These are programs of their own.
  list(FILTER sources EXCLUDE REGEX "/(models/packet/|validate/harness/|app/main.cpp)")
  if(NOT sources)
    return()
  endif()

  set(visible ${PROJECT_BINARY_DIR}/layers/${folder})
  file(MAKE_DIRECTORY ${visible})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${visible}/${folder} SYMBOLIC)

  add_library(gradwire_${folder} STATIC ${sources})
  target_include_directories(gradwire_${folder} PUBLIC ${visible})
  target_link_libraries(gradwire_${folder} PUBLIC ${GRADWIRE_TOP_LAYER} ${LAYER_LIBRARIES})
  if(LAYER_HOT)
    target_compile_options(gradwire_${folder} PRIVATE ${GRADWIRE_HOT_FLAGS})
    set_target_properties(gradwire_${folder} PROPERTIES UNITY_BUILD ${GRADWIRE_HOT_UNITY})
    set_property(GLOBAL APPEND PROPERTY GRADWIRE_HOT_OBJECTS $<TARGET_OBJECTS:gradwire_${folder}>)
  else()
    target_compile_options(gradwire_${folder} PRIVATE ${GRADWIRE_COLD_FLAGS})
    set_property(GLOBAL APPEND PROPERTY GRADWIRE_COLD_OBJECTS $<TARGET_OBJECTS:gradwire_${folder}>)
  endif()
  set(GRADWIRE_TOP_LAYER gradwire_${folder} PARENT_SCOPE)
endfunction()
