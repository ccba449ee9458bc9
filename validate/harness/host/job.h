#pragma once

// What the processes of a job work out together, none of which needs a GPU.

#include "host/collective.h"
#include "host/options.h"
#include "host/record.h"
#include "host/rendezvous.h"

namespace probe {

// The processes that share a host name are a node. Those of a node beyond its `gpus_per_node` have no rank: they only
// keep the others company at the rendezvous.
struct Seat {
  int node = 0;
  int local_rank = 0;  // among the processes of its node
  int nodes = 1;
  int first_rank = 0;
  int local_ranks = 0;  // NCCL ranks of this process
  int all_ranks = 0;
};

// Also refuses a job whose processes were told to measure different things, since it would hang.
Seat take_seat(Rendezvous& rendezvous, const std::string& host_name, const Options& options);

// Joins every process's list in rank order, on rank 0. The others get an empty list.
Json gather_lists(Rendezvous& rendezvous, const Json& mine);

// Whether two records of a topology have the same node and PCI address.
bool shares_a_gpu(const Json& topology);

// Why NCCL would refuse ranks that share a GPU, and what to change.
std::string advice_on_shared_gpus(const Json& topology, int gpus_per_process);

// What one rank saw of one size.
struct RankResult {
  std::vector<double> seconds;  // for one call, in each repeat
  int64_t wrong_values = 0;
};

// As gather_lists, but it returns only when every process has arrived.
std::vector<RankResult> gather_results(Rendezvous& rendezvous, const std::vector<RankResult>& mine);

// The record of one size: the mean over ranks, as in nccl-tests, and its median over repeats.
Json summarise(Op op, const Extent& extent, const std::vector<RankResult>& ranks);

}  // namespace probe
