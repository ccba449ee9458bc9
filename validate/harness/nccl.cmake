# Sets NCCL_INCLUDE_DIR and NCCL_LIBRARY from NCCL_HOME, else the system, else pip's nvidia-nccl package.
execute_process(
  COMMAND python3 -c "import nvidia.nccl as package; print(list(package.__path__)[0])"
  OUTPUT_VARIABLE pip_nccl OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(nccl_search HINTS ${NCCL_HOME} ENV NCCL_HOME PATHS ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_BIN_DIR}/.. ${pip_nccl})

find_path(NCCL_INCLUDE_DIR nccl.h ${nccl_search} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY libnccl.so.2 ${nccl_search} PATH_SUFFIXES lib lib64)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(FATAL_ERROR "NCCL was not found. Run `pip install nvidia-nccl-cu${CUDAToolkit_VERSION_MAJOR}`, "
                      "or pass -DNCCL_HOME=<the folder that holds include/nccl.h and lib/libnccl.so.2>.")
endif()
message(STATUS "NCCL: ${NCCL_LIBRARY}")
