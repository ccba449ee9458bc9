#include "gpu/rank.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "gpu/kernels.h"

namespace probe {
namespace {

constexpr int64_t kAlignment = 256;

int64_t aligned(int64_t bytes) { return std::max<int64_t>(1, (bytes + kAlignment - 1) / kAlignment) * kAlignment; }

}  // namespace

Rank::Rank(const NcclLibrary& nccl, int device, int rank, int ranks, const Datatype& datatype, int64_t buffer_bytes)
    : nccl_(nccl),
      device_(device),
      rank_(rank),
      ranks_(ranks),
      datatype_(datatype),
      buffer_bytes_(aligned(buffer_bytes)) {
  select_device();
  send_ = device_memory(buffer_bytes_);
  receive_ = device_memory(buffer_bytes_);
  stream_ = new_stream();
  wrong_.emplace();
  fill_normal(send_.get(), Dtype::kFp32, buffer_bytes_ / sizeof(float), rank, stream_.get());

  const Extent one = extent(Op::kAllReduce, datatype, datatype.bytes, ranks);
  prepare_check(Op::kAllReduce, one);
  if (wrong_values(Op::kAllReduce, one) != 1) throw std::runtime_error("the value check passed an unwritten buffer");
}

void Rank::connect(const ncclUniqueId& id) {
  select_device();
  nccl_.check(nccl_.ncclCommInitRank(&communicator_, ranks_, id, rank_), "connect the ranks");
}

void Rank::disconnect() {
  select_device();
  nccl_.check(nccl_.ncclCommDestroy(communicator_), "disconnect");
}

double Rank::time(Op op, const Extent& extent, int calls) {
  select_device();
  enqueue(Op::kAllReduce, 1, 0);  // a barrier
  wait();
  const int64_t stride = aligned(extent.bytes);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) enqueue(op, extent.count, i % (buffer_bytes_ / stride) * stride);
  wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

void Rank::prepare_check(Op op, const Extent& extent) {
  constexpr int kNeverSent = 0xFF;
  select_device();
  fill_sent(send_.get(), extent.send_elements, {op, datatype_, rank_, ranks_, extent.count}, stream_.get());
  check(cudaMemsetAsync(receive_.get(), kNeverSent, extent.receive_elements * datatype_.bytes, stream_.get()),
        "clear a buffer");
  finish(stream_.get());
}

void Rank::call_once(Op op, const Extent& extent) {
  select_device();
  enqueue(op, extent.count, 0);
  wait();
}

int64_t Rank::wrong_values(Op op, const Extent& extent) {
  const Call call = {op, datatype_, rank_, ranks_, extent.count};
  if (!call.receives()) return 0;
  select_device();
  count_wrong_received(receive_.get(), extent.receive_elements, call, wrong_->zeroed(stream_.get()), stream_.get());
  return static_cast<int64_t>(wrong_->read(stream_.get()));
}

void Rank::enqueue(Op op, int64_t count, int64_t offset_bytes) {
  const char* send = send_.get() + offset_bytes;
  char* receive = receive_.get() + offset_bytes;
  const auto run = [&](auto collective, auto... details) {
    nccl_.check(collective(send, receive, count, nccl_datatype(), details..., communicator_, stream_.get()), "launch");
  };
  switch (op) {
    case Op::kAllReduce: return run(nccl_.ncclAllReduce, ncclSum);
    case Op::kAllGather: return run(nccl_.ncclAllGather);
    case Op::kReduceScatter: return run(nccl_.ncclReduceScatter, ncclSum);
    case Op::kBroadcast: return run(nccl_.ncclBroadcast, kRoot);
    case Op::kReduce: return run(nccl_.ncclReduce, ncclSum, kRoot);
    case Op::kAllToAll:
    case Op::kSendRecv: break;
  }
  nccl_.check(nccl_.ncclGroupStart(), "launch");
  if (op == Op::kSendRecv) {
    exchange(send, (rank_ + 1) % ranks_, receive, (rank_ + ranks_ - 1) % ranks_, count);
  } else {
    const int64_t share = count * datatype_.bytes;
    for (int peer = 0; peer < ranks_; ++peer) exchange(send + peer * share, peer, receive + peer * share, peer, count);
  }
  nccl_.check(nccl_.ncclGroupEnd(), "launch");
}

void Rank::exchange(const char* send, int to, char* receive, int from, int64_t count) {
  nccl_.check(nccl_.ncclSend(send, count, nccl_datatype(), to, communicator_, stream_.get()), "send");
  nccl_.check(nccl_.ncclRecv(receive, count, nccl_datatype(), from, communicator_, stream_.get()), "receive");
}

// Polls, because a network error leaves the kernel running for ever.
void Rank::wait() {
  cudaError_t status = cudaSuccess;
  while ((status = cudaStreamQuery(stream_.get())) == cudaErrorNotReady) {
    ncclResult_t background = ncclSuccess;
    nccl_.check(nccl_.ncclCommGetAsyncError(communicator_, &background), "report its state");
    nccl_.check(background, "communicate");
    std::this_thread::yield();
  }
  check(status, "run a collective");
}

}  // namespace probe
