#include "gpu/nccl_library.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <stdexcept>

namespace probe {
namespace {

void* load(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle != nullptr) return handle;
  throw std::runtime_error(std::string("cannot load NCCL (") + dlerror() + "); put its folder in LD_LIBRARY_PATH");
}

}  // namespace

NcclLibrary::NcclLibrary(const std::string& path) : handle_(load(path)) {}

NcclLibrary NcclLibrary::open() { return NcclLibrary("libnccl.so.2"); }

// The linker loads a file only once, so this loads a copy. The copy is in memory, and leaves nothing behind.
NcclLibrary NcclLibrary::copy() const {
  Dl_info origin{};
  dladdr(reinterpret_cast<void*>(ncclGetVersion), &origin);
  const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("libnccl.so.2", MFD_CLOEXEC));
  std::ofstream duplicate(path, std::ios::binary);
  duplicate << std::ifstream(origin.dli_fname, std::ios::binary).rdbuf() << std::flush;
  if (!duplicate) throw std::runtime_error(std::string("cannot copy NCCL into memory: ") + std::strerror(errno));
  return NcclLibrary(path);
}

void* NcclLibrary::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) throw std::runtime_error(std::string("this NCCL lacks ") + name + "; use 2.13 or later");
  return found;
}

std::string NcclLibrary::version() const {
  int code = 0;
  check(ncclGetVersion(&code), "give its version");
  return std::to_string(code / 10000) + '.' + std::to_string(code / 100 % 100) + '.' + std::to_string(code % 100);
}

void NcclLibrary::check(ncclResult_t status, const std::string& what) const {
  if (status == ncclSuccess) return;
  throw std::runtime_error("NCCL failed to " + what + ": " + ncclGetErrorString(status) + ". " +
                           ncclGetLastError(nullptr));
}

void NcclLibrary::settle_identity() const {
  ncclUniqueId id{};
  ncclComm_t alone = nullptr;
  check(ncclGetUniqueId(&id), "start");
  check(ncclCommInitRank(&alone, 1, id, 0), "start");
  check(ncclCommDestroy(alone), "start");
}

}  // namespace probe
