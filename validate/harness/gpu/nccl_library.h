#pragma once

#include <nccl.h>

#include <string>

namespace probe {

// NCCL, opened at run time so that one process can hold several independent copies. It is never closed.
class NcclLibrary {
 public:
  // The one that the dynamic linker finds.
  static NcclLibrary open();
  // Another instance, with globals of its own.
  NcclLibrary copy() const;

  std::string version() const;
  void check(ncclResult_t status, const std::string& what) const;

  // NCCL reads its host id and its log settings once. This makes it do so now, while the environment holds them.
  void settle_identity() const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare
#define PROBE_NCCL_FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(symbol(#name))
 private:
  explicit NcclLibrary(const std::string& path);
  void* symbol(const char* name) const;
  void* handle_;

 public:
  PROBE_NCCL_FUNCTION(ncclGetVersion);
  PROBE_NCCL_FUNCTION(ncclGetErrorString);
  PROBE_NCCL_FUNCTION(ncclGetLastError);
  PROBE_NCCL_FUNCTION(ncclGetUniqueId);
  PROBE_NCCL_FUNCTION(ncclCommInitRank);
  PROBE_NCCL_FUNCTION(ncclCommGetAsyncError);
  PROBE_NCCL_FUNCTION(ncclCommDestroy);
  PROBE_NCCL_FUNCTION(ncclAllReduce);
  PROBE_NCCL_FUNCTION(ncclAllGather);
  PROBE_NCCL_FUNCTION(ncclReduceScatter);
  PROBE_NCCL_FUNCTION(ncclBroadcast);
  PROBE_NCCL_FUNCTION(ncclReduce);
  PROBE_NCCL_FUNCTION(ncclSend);
  PROBE_NCCL_FUNCTION(ncclRecv);
  PROBE_NCCL_FUNCTION(ncclGroupStart);
  PROBE_NCCL_FUNCTION(ncclGroupEnd);
#undef PROBE_NCCL_FUNCTION
};

}  // namespace probe
