set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let several checkouts share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

# Fused multiply-adds would make results differ between processors.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    -fno-semantic-interposition)
if(GRADWIRE_WERROR)
  add_compile_options(-Werror)
endif()

# Most of a file's time goes on the same library headers, so the compiler and clang-tidy take several files at once.
# A layer's file-local names must therefore differ.
set(CMAKE_UNITY_BUILD ON)
set(GRADWIRE_HOT_UNITY ${GRADWIRE_SANITIZE})  # Optimising them outweighs their headers, so batches would only slow edits.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

# Code that reads and writes JSON is slow to optimise and gains little from it, so only the HOT layers get -O2.
if(GRADWIRE_SANITIZE)
  set(GRADWIRE_HOT_FLAGS -O1)
  set(GRADWIRE_COLD_FLAGS -O0)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
elseif(NOT CMAKE_BUILD_TYPE)
  set(GRADWIRE_HOT_FLAGS -O2)
  set(GRADWIRE_COLD_FLAGS -Og)
endif()
