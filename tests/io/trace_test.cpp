#include <fmt/core.h>
#include <gmock/gmock.h>
#include <zlib.h>

#include <nlohmann/json.hpp>

#include "io/files.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::HasSubstr;

constexpr int64_t kBucketElements = 25'000'000;
constexpr int64_t kBucketBytes = 4 * kBucketElements;

// Writes what PyTorch's profiler would. Times are in microseconds.
class ProfileWriter {
 public:
  int call(const std::string& name, double start, double length = 2) {
    add("cuda_runtime", name, start, length, fmt::format(R"("correlation": {})", ++calls_));
    return calls_;
  }
  void kernel(double launch, double start, double length, int stream = 7, const std::string& name = "gemm",
              const std::string& more = "") {
    add("kernel", name, start, length,
        fmt::format(R"("stream": {}, "correlation": {}{})", stream, call("cudaLaunchKernel", launch), more));
  }
  void nccl(double launch, double start, double length, const std::string& name = "allreduce",
            int64_t elements = kBucketElements,
            const std::string& group = R"("Process Group Ranks": "[0, 1]", "Group size": 2)") {
    kernel(
        launch, start, length, 20, "ncclDevKernel_Generic",
        fmt::format(R"(, "Collective name": "{}", "In msg nelems": {}, "dtype": "Float", {})", name, elements, group));
  }
  void recorded_wait(double at, int stream, int on_stream, int record) {
    add("cuda_sync", "Stream Wait Event", at, 1,
        fmt::format(R"("stream": {}, "wait_on_stream": {}, "wait_on_cuda_event_record_corr_id": {}, "correlation": {})",
                    stream, on_stream, record, call("cudaStreamWaitEvent", at)));
  }
  void add(const std::string& category, const std::string& name, double start, double length,
           const std::string& args = "") {
    events_ += fmt::format(
        R"({}{{"ph": "X", "cat": "{}", "name": "{}", "pid": 0, "tid": 1, "ts": {}, "dur": {}, "args": {{{}}}}})",
        events_.empty() ? "" : ",\n", category, name, 1e12 + start, length, args);
  }
  std::string text(int rank = 0, int world = 2) const {
    return fmt::format(R"({{"traceEvents": [{}], "distributedInfo": {{"rank": {}, "world_size": {}}}}})", events_, rank,
                       world);
  }

 private:
  std::string events_;
  int calls_ = 0;
};

// 10 ms of compute, then an all-reduce beside 30 ms more, then 5 ms of optimizer that waits for both. As recorded the
// all-reduce is hidden, so no gap shows that anything waits for it.
ProfileWriter overlapped_step(bool records_waits) {
  ProfileWriter profile;
  profile.kernel(0, 0, 10'000);
  if (records_waits) profile.recorded_wait(12, 20, 7, profile.call("cudaEventRecord", 10));
  profile.nccl(20, 10'000, 4000);
  const int done = profile.call("cudaEventRecord", 25);
  profile.kernel(30, 10'000, 30'000);
  if (records_waits) {
    profile.recorded_wait(40, 7, 20, done);
  } else {
    profile.call("cudaStreamWaitEvent", 40);
  }
  profile.kernel(50, 40'000, 5000);
  profile.call("cudaDeviceSynchronize", 60, 44'940);
  return profile;
}

std::string varint_of(uint64_t value) {
  return value < 0x80 ? std::string(1, static_cast<char>(value))
                      : static_cast<char>(value | 0x80) + varint_of(value >> 7);
}
std::string number_field(uint64_t field, uint64_t value) { return varint_of(field * 8) + varint_of(value); }
std::string bytes_field(uint64_t field, const std::string& value) {
  return varint_of(field * 8 + 2) + varint_of(value.size()) + value;
}
std::string chakra_attribute(const std::string& name, uint64_t value) {
  return bytes_field(10, bytes_field(1, name) + number_field(9, value));
}
std::string chakra_node(int id, int type, const std::vector<int>& after, int microseconds,
                        const std::string& more = "") {
  std::string node = number_field(1, id) + number_field(3, type) + number_field(7, microseconds) + more;
  for (const int earlier : after) node += id % 2 == 0 ? number_field(5, earlier) : bytes_field(5, varint_of(earlier));
  return varint_of(node.size()) + node;
}
std::string chakra_header() { return varint_of(7) + bytes_field(1, "1.0.0"); }
std::string chakra_collective(int type, int64_t size) {
  return chakra_attribute("comm_type", type) + chakra_attribute("comm_size", size);
}

class TraceReplay : public testing::Test {
 protected:
  std::string save(const std::string& name, std::string_view content) const { return scratch_.write(name, content); }
  static std::string network(double gigabits, int nodes) {
    return fmt::format(R"("cluster": {{"nodes": {}, "node": {{"gpus": 1, "nics": 1, "nic_rate": "{}Gb/s"}}}})", nodes,
                       gigabits);
  }
  static std::string scenario(const std::string& path, const std::string& more = "", double gigabits = 200,
                              int nodes = 2) {
    return fmt::format(R"({{{}, "trace": {{"files": "{}"{}}}}})", network(gigabits, nodes), path, more);
  }
  static Json replay(const std::string& path, const std::string& more = "", double gigabits = 200, int nodes = 2) {
    return test::run(scenario(path, more, gigabits, nodes))["trace"];
  }
  static double step_of(const Json& trace) { return trace["step_s"]; }
  static double alone(const std::string& op, int64_t bytes, double gigabits, int nodes = 2) {
    const Json result = test::run(
        fmt::format(R"({{{}, "collective": {{"op": "{}", "sizes": {}}}}})", network(gigabits, nodes), op, bytes));
    return result["collective"]["points"][0]["time_us"].get<double>() / 1e6;
  }
  std::string save_gzip(const std::string& name, const std::string& content) const {
    std::string path = scratch_.path(name);
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, content.data(), content.size());
    gzclose(file);
    return path;
  }

  test::Scratch scratch_;
  std::string folder_ = scratch_.path("");
};

TEST_F(TraceReplay, ASlowerNetworkMovesTheStepAsTheDependenciesSay) {
  for (const bool records_waits : {false, true}) {
    const std::string path = save("step.json", overlapped_step(records_waits).text());
    EXPECT_NEAR(step_of(replay(path, R"(, "communication": "recorded")")), 0.045, 1e-6);
    EXPECT_NEAR(step_of(replay(path, "", 200)), 0.045, 1e-6);
    // Each of two ranks sends the whole buffer: 80 ms at 10 Gb/s, and a little for headers.
    const double slow = alone("all_reduce", kBucketBytes, 10);
    EXPECT_NEAR(slow, 0.080, 0.004);
    const Json trace = replay(path, "", 10);
    EXPECT_NEAR(step_of(trace), 0.010 + slow + 0.005, 1e-4);
    EXPECT_NEAR(trace["breakdown_s"]["communication"].get<double>(), slow, 1e-4);
  }
}

TEST_F(TraceReplay, AFasterNetworkTakesBackTheRecordedWaitOfHostAndGpu) {
  ProfileWriter profile;
  profile.kernel(0, 0, 1000);
  profile.nccl(10, 1000, 50'000);
  profile.kernel(20, 51'000, 1000);  // Only the gap shows its wait.
  profile.call("cudaStreamSynchronize", 30, 51'970);
  profile.add("cpu_op", "aten::item", 52'000, 3000);
  EXPECT_NEAR(step_of(replay(save("step.json", profile.text()))), 0.005 + alone("all_reduce", kBucketBytes, 200), 1e-4);
}

TEST_F(TraceReplay, OneRankStandsForAnyNumberOfGpus) {
  const Json trace = replay(save("step.json", overlapped_step(false).text()), R"(, "gpus": 16)", 10, 16);
  // In a job, each of the ring's 30 steps also stalls for some microseconds.
  EXPECT_NEAR(step_of(trace), 0.015 + alone("all_reduce", kBucketBytes, 10, 16), 1e-3);
}

TEST_F(TraceReplay, InnerGroupsKeepTheirSizeAndOuterOnesGrow) {
  ProfileWriter profile;
  profile.nccl(0, 0, 10, "allreduce", 100);
  profile.nccl(10, 10, 10, "_allgather_base", 100, R"("Process Group Ranks": "[0, 2, 4, ..., 78]", "Group size": 40)");
  const Json calls = replay(save("step.json", profile.text(0, 80)), R"(, "gpus": 10)", 200, 10)["collectives"];
  EXPECT_EQ(calls[0]["ranks"], 2);
  EXPECT_EQ(calls[1]["ranks"], 5);
  EXPECT_EQ(calls[1]["bytes"], 40 * 100 * 4);
}

TEST_F(TraceReplay, StepsAreCountedByTheProfilersMarks) {
  ProfileWriter profile;
  for (int step = 0; step < 3; ++step) {
    profile.add("user_annotation", fmt::format("ProfilerStep#{}", step), 1000 * step, step < 2 ? 1000 : 0);
    if (step < 2) profile.kernel(1000 * step + 10, 1000 * step + 15, 500);
  }
  const Json trace = replay(save("steps.json", profile.text()));
  EXPECT_EQ(trace["steps"], 2);
  EXPECT_NEAR(step_of(trace), 0.001, 1e-9);
}

TEST_F(TraceReplay, WithEveryRanksTraceTheLateOneHoldsUpTheOthers) {
  for (const int rank : {0, 1}) {
    ProfileWriter profile;
    profile.kernel(0, 0, rank == 0 ? 1000 : 9000);
    profile.nccl(10, rank == 0 ? 1000 : 9000, rank == 0 ? 9000 : 1000);
    profile.kernel(20, 10'000, rank == 0 ? 7000 : 1000);
    save(fmt::format("worker{}.json", 9 - rank), profile.text(rank));
  }
  EXPECT_NEAR(step_of(replay(folder_)), 0.016 + alone("all_reduce", kBucketBytes, 200), 1e-4);
  save("worker7.json", overlapped_step(false).text(1));
  EXPECT_THAT(test::refusal(scenario(folder_)), HasSubstr("one for each rank"));
}

TEST_F(TraceReplay, TheFormatsCountAnAllGatherEachInItsOwnWay) {
  ProfileWriter profile;
  profile.nccl(0, 0, 10, "_allgather_base", 1000);
  for (const std::string& content :
       {profile.text(), chakra_header() + chakra_node(1, 7, {}, 0, chakra_collective(2, 4000)),
        std::string("DATA all_gpus: 2\n1\nrow -1 1 NONE 0 1 NONE 0 1 ALLGATHER 8000 1\n")}) {
    EXPECT_EQ(replay(save("trace", content), R"(, "gpus": 2)")["collectives"][0]["bytes"], 8000);
  }
}

TEST_F(TraceReplay, ChakraNodesRunWhenTheirDependenciesAllow) {
  // Node 2 comes first in the file, but must not keep node 3 from running beside the all-reduce.
  const std::string path = save_gzip("job.0.et.gz", chakra_header() + chakra_node(2, 4, {1, 3}, 5000) +
                                                        chakra_node(0, 4, {}, 10'000) + chakra_node(4, 4, {1}, 1000) +
                                                        chakra_node(1, 7, {0}, 0, chakra_collective(0, kBucketBytes)) +
                                                        chakra_node(3, 4, {0}, 30'000));
  EXPECT_NEAR(step_of(replay(path, R"(, "gpus": 2)")), 0.046, 1e-6);
  EXPECT_NEAR(step_of(replay(path, R"(, "gpus": 2)", 10)), 0.016 + alone("all_reduce", kBucketBytes, 10), 1e-4);
  EXPECT_THAT(test::refusal(scenario(path)), HasSubstr("does not say how many ranks"));
}

TEST_F(TraceReplay, ChakraSendsMeetTheirReceives) {
  const std::string transfer = chakra_attribute("comm_size", kBucketBytes);
  save("job.0.et", chakra_header() + chakra_node(0, 4, {}, 2000) +
                       chakra_node(1, 5, {0}, 0, transfer + chakra_attribute("comm_dst", 1)));
  save("job.1.et", chakra_header() + chakra_node(0, 6, {}, 0, transfer + chakra_attribute("comm_src", 0)) +
                       chakra_node(1, 4, {0}, 3000));
  EXPECT_NEAR(step_of(replay(folder_, "", 10)), 0.005 + 0.080, 0.004);
}

TEST_F(TraceReplay, ChakraGroupsComeFromTheMetadataNode) {
  const std::string groups =
      R"(['[{"pg_name": "0", "ranks": [], "group_size": 4}, {"pg_name": "3", "ranks": [0, 2]}]'])";
  const std::string in_group = bytes_field(10, bytes_field(1, "pg_name") + bytes_field(29, "3"));
  const std::string path = save(
      "job.0.et", chakra_header() +
                      chakra_node(0, 1, {}, 0,
                                  bytes_field(2, "## process_group:init ##") + bytes_field(8, bytes_field(1, groups))) +
                      chakra_node(1, 7, {}, 0, chakra_collective(0, 64) + in_group));
  const Json trace = replay(path, "", 200, 4);
  EXPECT_EQ(trace["gpus"], 4);
  EXPECT_EQ(trace["collectives"][0]["ranks"], 2);
}

TEST_F(TraceReplay, AicbBlocksOnActivationsButNotOnGradients) {
  const std::string rows = fmt::format(
      "\n2\nfirst -1 1000000 NONE 0 90000000 NONE 0 1 NONE 0 1\n"
      "last -1 2000000 ALLREDUCE {0} 1 NONE 0 3000000 ALLREDUCE {0} 1\n",
      kBucketBytes);
  const auto step_with = [&](int tp) {
    return step_of(
        replay(save("work.txt", fmt::format("HYBRID_TRANSFORMER model_parallel_NPU_group: {} all_gpus: 2", tp) + rows),
               "", 10));
  };
  EXPECT_NEAR(step_with(1), 0.096, 1e-6);
  EXPECT_NEAR(step_with(2), 0.096 + alone("all_reduce", kBucketBytes, 10), 1e-4);
}

TEST_F(TraceReplay, AicbTakesBroadcastsAndItsOtherHeaderKeys) {
  const std::string path = save(
      "work.txt", fmt::format("HYBRID_TRANSFORMER model_parallel_NPU_group: 2 expert_parallel_npu_group: 1 mode: 1 "
                              "all_gpus: 2\n1\ninput -1 1 BROADCAST {} 1 NONE 0 1 NONE 0 1",
                              kBucketBytes));
  EXPECT_NEAR(step_of(replay(path, "", 10)) / alone("broadcast", kBucketBytes, 10), 1, 0.02);
}

TEST_F(TraceReplay, KernelsThatCommunicateWithoutNcclAreNotHostOrCompute) {
  for (const char* name : {"void deep_ep::internode::dispatch<8>(int4*)", "userbuffers_fp16_sum_inplace_gpu_rr_ag"}) {
    ProfileWriter profile;
    profile.kernel(0, 10, 9000, 16, name);
    profile.kernel(9020, 9030, 1000);
    const Json result = test::run(scenario(save("trace.json", profile.text())));
    EXPECT_THAT(result["warnings"].dump(), HasSubstr("communication that is not simulated"));
    EXPECT_THAT(result["warnings"].dump(), testing::Not(HasSubstr("no collectives")));
    EXPECT_NEAR(result["trace"]["breakdown_s"]["communication"].get<double>(), 0.009, 1e-4) << result["trace"];
  }
}

TEST_F(TraceReplay, AnAicbPipelineGetsItsBubble) {
  const std::string path = save(
      "work.txt", "HYBRID_TRANSFORMER pp: 2 ga: 4 all_gpus: 2\n1\nall -1 4000000 NONE 0 8000000 NONE 0 1 NONE 0 1");
  EXPECT_NEAR(step_of(replay(path)), (4 + 2 - 1) * 0.003, 1e-9);
}

TEST_F(TraceReplay, GzipAndWindowsEncodingsChangeNothing) {
  const std::string text = overlapped_step(false).text();
  std::string wide = "\xff\xfe";
  for (const char letter : text) wide += {letter, '\0'};
  const Json plain = replay(save("plain.json", text));
  EXPECT_EQ(replay(save_gzip("packed.json.gz", text)), plain);
  EXPECT_EQ(replay(save("marked.json", "\xef\xbb\xbf" + text)), plain);
  EXPECT_EQ(replay(save("wide.json", wide)), plain);
}

TEST_F(TraceReplay, WhatCannotBeReplayedIsRefusedWithItsReason) {
  ProfileWriter old;
  old.kernel(0, 0, 10, 20, "ncclKernel_AllReduce_RING_LL_Sum_float");
  const std::string whole = overlapped_step(false).text();
  const std::string packed = read_file(save_gzip("whole.gz", whole));
  const std::vector<std::pair<std::string, std::string>> cases{
      {old.text(), "1 do not say their size"},
      {"", "empty"},
      {whole.substr(0, 200), "JSON is cut short"},
      {packed.substr(0, packed.size() / 2), "gzip data is cut short"},
      {R"({"traceEvents": []})", "no GPU kernels"},
      {R"({"nodes": [{"id": 1}]})", "execution trace"},
      {std::string(100, '['), "nested deeper"},
      {"hello", "begins no PyTorch profiler trace"},
      {"DATA all_gpus: 2\n2\nrow -1 1 NONE 0 1 NONE 0 1 NONE 0 1", "announces 2 rows, but has 1"},
      {"DATA all_gpus: 2\n1\nrow -1 nan NONE 0 1 NONE 0 1 NONE 0 1", "line 3: a time in ns"},
      {chakra_header() + chakra_node(1, 4, {2}, 1) + chakra_node(2, 4, {1}, 1), "circle"},
      {chakra_header() + chakra_node(1, 4, {}, 1).substr(0, 4), "cut short"}};
  for (const auto& [content, reason] : cases)
    EXPECT_THAT(test::refusal(scenario(save("bad", content))), HasSubstr(reason));
}

}  // namespace
}  // namespace gradwire
