#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/fields.h"
#include "sim/warning.h"

// One run of nccl-tests or gradwire-probe, as its output tells it, before anything is inferred.
namespace gradwire {

struct LogRow {
  double bytes = 0;
  double seconds = 0;          // Out of place, unless only in place was run.
  double fastest_seconds = 0;  // Of the two.
  double algbw = 0;            // GB/s as printed; 0 where the ratio to busbw is not needed.
  double busbw = 0;
  std::string method;  // "Ring LL", if NCCL's choice was recorded.
};

// What the columns of a row give away about the collective.
struct RowTraits {
  int parts = 1;  // size over count x element: the ranks, if each has a part of the buffer.
  bool reduces = false;
  bool has_root = false;
  std::optional<bool> checks_in_place;  // Unknown if nothing was checked. All-to-all and send/recv cannot.

  bool operator==(const RowTraits&) const = default;
};

struct RankPlace {
  std::string host;
  std::string bus;
  int pcie_gen = 0;  // 0 if unknown, as are the lanes.
  int pcie_lanes = 0;

  bool operator==(const RankPlace&) const = default;
};

struct LogRun {
  std::string op;  // If the output names it.
  std::vector<LogRow> rows;
  RowTraits traits;
  bool lacks_root_column = false;
  std::map<int, RankPlace> places;  // By rank; a pasted log often has only some.
  int ranks = 0;                    // If stated.
  int gpus_per_process = 1;
  std::string gpu_name;
  std::string nccl_version;
  std::map<std::string, std::string> env;
  std::string network;             // "Socket", "IB", ..., if NCCL's debug lines say.
  std::optional<bool> gpu_direct;  // Likewise, as are the next four. False if any host goes without.
  std::optional<bool> relaxed_ordering;
  std::optional<int> rdma_ports;  // On the host with fewest.
  bool uses_shared_memory = false;
  bool lacks_nvls = false;
  bool has_wrong_values = false;
  std::string failure;        // The line with which the test gave up, if it did.
  bool lacks_ending = false;  // A text log stops before its closing lines.
  bool is_loopback = false;
  std::vector<double> pacing_gbps;
  Warnings warnings;
};

// Every table in the text output of nccl-tests. What is not understood is passed over.
std::vector<LogRun> parse_nccl_tests(std::string_view text);

// Shared by the readers of its text and its JSON.
// 0 for a word that is no datatype.
int element_bytes_of(std::string_view datatype);
// "all_reduce" from "./build/all_reduce_perf". Empty if the word names no test.
std::string op_of_program(std::string_view word);
// "2.19.3" from 21903.
std::string version_of_code(int64_t code);
// Warns of the options of nccl-tests that change what its times mean.
void note_timing_options(LogRun& run, bool replays_graph, bool blocks);
// Notes a row's size, count and element size in the run's traits.
void note_parts(LogRun& run, double bytes, double count, int element_bytes);

}  // namespace gradwire
