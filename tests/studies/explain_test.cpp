#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support.h"

namespace gradwire::test {
namespace {

class Explain : public testing::Test {
 protected:
  static constexpr const char* kScript =
      "torchrun --nnodes 2 --nproc_per_node 2 pretrain_gpt.py --num-layers 2 --hidden-size 4096 --num-attention-heads "
      "32 "
      "--vocab-size 8192 --seq-length 4096 --micro-batch-size 1 --global-batch-size 16 --bf16 ";
  static constexpr const char* kSlowNics = " --nic-rate 40Gb/s";

  static Json answer(const std::string& line) {
    const Outcome outcome = command(line + " --json");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Json::parse(outcome.out);
  }

  std::string job(const std::string& flags = "") const {
    return scratch_.write("job.sh", kScript + flags) + " --price 10";
  }
  double step_s(const std::string& options = "") const {
    return answer("train " + job() + options)["training"]["step_s"];
  }
  std::string log_of(double step) const {
    return scratch_.write("job.log", fmt::format("iteration 1/ 9 | elapsed time per iteration (ms): {} |", 1e3 * step));
  }
  std::string network_test(const std::string& options) const {
    return scratch_.write("nccl.log", command("collective --nodes 2 --set cluster.node.gpus=2 -b 1G" + options).out);
  }
  static std::vector<std::string> causes_in(const Json& result) {
    std::vector<std::string> names;
    for (const Json& cause : result["causes"]) names.push_back(cause["cause"]);
    return names;
  }

  Scratch scratch_;
};

TEST_F(Explain, AHealthyJobHasNoCauseAndItsChangesSaveWhatTheySay) {
  const Json result = answer(fmt::format("explain {} {}", log_of(step_s()), job()));
  EXPECT_THAT(causes_in(result), testing::IsEmpty());
  EXPECT_EQ(simulated(result["scenario"])["training"]["step_s"], result["predicted"]["step_s"]);
  ASSERT_GE(result["changes"].size(), 2);
  double more = 1e9;
  for (const Json& change : result["changes"]) {
    std::string flags;
    for (const std::string setting : change["settings"]) flags += setting.starts_with("--") ? ' ' + setting : "";
    const Json changed = answer("train " + job(flags))["training"];
    EXPECT_NEAR(changed["step_s"], change["step_s"], 1e-9) << flags;
    const double saved_hours = (result["measured"]["step_s"].get<double>() - changed["step_s"].get<double>()) / 3600;
    const double saved = change["saved_usd_per_billion_tokens"];
    EXPECT_NEAR(saved, saved_hours * 2 * 10 * 1e9 / (16 * 4096), 1e-6);
    EXPECT_LE(saved, std::exchange(more, saved));
  }
}

TEST_F(Explain, OffersNoChangeThatWillNotFit) {
  const std::string recomputing = job("--recompute-granularity full");
  const double memory = answer("explain " + recomputing)["predicted"]["peak_memory_bytes"];
  const auto offers = [&](double capacity) {
    const std::string gpu = fmt::format(R"( --set 'cluster.node.gpu={{"from":"h100-sxm","memory":{:.0f}}}')", capacity);
    return command("explain " + recomputing + gpu).out.find("remove --recompute-granularity") != std::string::npos;
  };
  EXPECT_TRUE(offers(2 * memory));
  EXPECT_FALSE(offers(1.001 * memory));
}

TEST_F(Explain, SlowNicsStayOpenBesideOtherCausesUntilATestTells) {
  const std::string files = fmt::format("explain {} ", log_of(step_s(kSlowNics)));
  const double truth = step_s(std::string(kSlowNics) + " --gpus 16");
  const Json open = answer(files + job());
  EXPECT_THAT(causes_in(open), testing::ElementsAre("kernels", "host", "network", "straggler"));
  const Json narrowed = answer(files + network_test(kSlowNics) + ' ' + job());
  EXPECT_THAT(causes_in(narrowed), testing::ElementsAre("network"));
  for (const Json& result : {open, narrowed}) {
    EXPECT_LT(result["forecast"]["step_range_s"][0], truth);
    EXPECT_GT(result["forecast"]["step_range_s"][1], truth);
  }
  EXPECT_GT(narrowed["forecast"]["step_range_s"][0], open["forecast"]["step_range_s"][0]);
  EXPECT_THAT(causes_in(answer(files + network_test("") + ' ' + job())),
              testing::ElementsAre("kernels", "host", "straggler"));
}

TEST_F(Explain, ATraceOfAnIdleGpuLeavesTheHost) {
  const double healthy_us = 1e6 * step_s();
  const auto causes_with = [&](bool has_launches) {
    Json trace;
    for (const int id : {1, 2}) {
      // Two kernels that take less than a healthy step, at the ends of one that takes twice as long.
      Json event{{"ph", "X"},
                 {"cat", "kernel"},
                 {"name", "gemm"},
                 {"pid", 0},
                 {"tid", 7},
                 {"ts", 10 + (id - 1) * 1.6 * healthy_us},
                 {"dur", 0.4 * healthy_us},
                 {"args", {{"stream", 7}, {"correlation", id}}}};
      trace["traceEvents"].push_back(event);
      event.update({{"cat", "cuda_runtime"},
                    {"name", "cudaLaunchKernel"},
                    {"pid", 1},
                    {"ts", event["ts"].get<double>() - 10},
                    {"dur", 5}});
      if (has_launches) trace["traceEvents"].push_back(event);
    }
    return causes_in(answer(
        fmt::format("explain {} {} {}", log_of(2e-6 * healthy_us), scratch_.write("trace.json", trace.dump()), job())));
  };
  EXPECT_THAT(causes_with(true), testing::ElementsAre("host"));
  EXPECT_THAT(causes_with(false), testing::IsSupersetOf({"kernels", "host"}));
}

TEST_F(Explain, PlanAndCompareStartFromTheSameFiles) {
  const Json best = answer("plan " + job() + " --tp 2 --pp 1 --cp 1 --simulations 2")["options"][0];
  EXPECT_EQ(best["gpus"], 4);
  EXPECT_EQ(best["layout"]["tp"], 2);
  EXPECT_EQ(best["layout"]["global_batch"], 16);
  EXPECT_EQ(answer("compare " + job() + " --variants base,roce --seeds 1")["variants"][0]["time_s"], step_s());
}

TEST_F(Explain, CalibratingToOneStepSpansTheSlowNicsThatCausedIt) {
  const Json slow = answer("train " + job() + kSlowNics);
  Json training = Json::parse(command("train " + job() + " --print-scenario").out)["training"];
  const Json line{{"scenario", {{"training", training}}}, {"measured", {{"step_s", slow["training"]["step_s"]}}}};
  const std::string fitted = scratch_.path("fitted.json");
  const Json result = answer(fmt::format("calibrate {} --cluster {} -o {}", scratch_.write("step", line.dump()),
                                         scratch_.write("cluster.json", R"({"node": {"gpus": 2}})"), fitted));
  EXPECT_THAT(result["alternatives"].get<std::vector<std::string>>(), testing::IsSupersetOf({"kernels", "network"}));
  const Json range = answer("train " + job() + " --gpus 16 --cluster " + fitted)["training"]["step_range_s"];
  const double truth = step_s(std::string(kSlowNics) + " --gpus 16");
  EXPECT_LT(range[0], truth);
  EXPECT_GT(range[1], truth);
}

}  // namespace
}  // namespace gradwire::test
