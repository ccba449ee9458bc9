#pragma once

#include <optional>

#include "gpu/handles.h"
#include "gpu/nccl_library.h"
#include "host/collective.h"

namespace probe {

// One NCCL rank. Every rank of the job must make the same calls, each from a thread of its own.
class Rank {
 public:
  // Allocates everything now: later, an allocation could wait for another rank's kernel on the same GPU.
  Rank(const NcclLibrary& nccl, int device, int rank, int ranks, const Datatype& datatype, int64_t buffer_bytes);

  void connect(const ncclUniqueId& id);
  void disconnect();

  // As nccl-tests does it: calls queued back to back, out of place, and awaited once. Seconds for one.
  double time(Op op, const Extent& extent, int calls);

  // The three steps of a check. They are apart so that no rank loads a kernel while another's waits for it.
  void prepare_check(Op op, const Extent& extent);
  void call_once(Op op, const Extent& extent);
  int64_t wrong_values(Op op, const Extent& extent);

 private:
  void select_device() const { check(cudaSetDevice(device_), "select GPU " + std::to_string(device_)); }
  ncclDataType_t nccl_datatype() const { return static_cast<ncclDataType_t>(datatype_.nccl_code); }
  void enqueue(Op op, int64_t count, int64_t offset_bytes);
  void exchange(const char* send, int to, char* receive, int from, int64_t count);
  void wait();

  NcclLibrary nccl_;
  int device_, rank_, ranks_;
  Datatype datatype_;
  int64_t buffer_bytes_;
  DeviceMemory send_, receive_;
  Stream stream_;
  std::optional<Counter> wrong_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace probe
