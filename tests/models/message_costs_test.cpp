// What slices cost in thread blocks, and messages on the networks that libfabric drives.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "tests/support.h"

namespace gradwire {
namespace {

constexpr std::string_view kLoneGpusOnSlingshot = R"({
    "cluster": {"nodes": 4, "transport": "slingshot",
                "node": {"gpu": "h100-sxm", "gpus": 1, "nics": 1, "nic_rate": "200Gb/s"}},
    "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple", "NCCL_MAX_NCHANNELS": "1"}},
    "collective": {"op": "sendrecv", "sizes": ["256MiB"]}})";

std::string constant_at(const char* name, double value) {
  return fmt::format(R"(cluster.constants={{"{}": {}}})", name, value);
}

TEST(Messages, SlowFetchesHoldAConnectionToItsWindow) {
  // Eight slices are fetched at once.
  constexpr double kFetchRate = 0.1;
  const Json point = test::point(kLoneGpusOnSlingshot, {constant_at("slingshot.fetch_rate", kFetchRate)});
  EXPECT_NEAR(point["algbw_GBps"].get<double>() / (8 * kFetchRate * point["channels"].get<int>()), 1, 0.06);
}

TEST(Messages, OnlyThoseSentUnaskedAreCopiedByTheProxy) {
  const auto time_at = [](double copy_rate, const char* sizes) {
    return test::time_us(kLoneGpusOnSlingshot,
                         {"collective.op=all_reduce", sizes, constant_at("nccl.proxy.copy_rate", copy_rate)});
  };
  // Each of the ring's six steps carries a quarter of 64 KiB. At 0.01 GB/s, a byte takes 0.1 us.
  EXPECT_NEAR(time_at(0.01, "collective.sizes=[65536]") / (6 * 16384 * 0.1), 1, 0.05);
  EXPECT_EQ(time_at(0.01, "collective.sizes=[16777216]"), time_at(10, "collective.sizes=[16777216]"));
}

TEST(Blocks, AHalfIsFasterOnlyWhileAPipelineFills) {
  constexpr std::string_view kTree = R"({"cluster": {"from": "dgx-h100", "nodes": 1},
      "nccl": {"env": {"NCCL_ALGO": "Tree", "NCCL_PROTO": "Simple", "NCCL_MAX_NCHANNELS": "1"}}, "collective": {}})";
  const auto saving = [&](const char* sizes) {
    return test::time_us(kTree, {sizes, constant_at("nccl.lone_direction_gain", 1)}) -
           test::time_us(kTree, {sizes, constant_at("nccl.lone_direction_gain", 2)});
  };
  // One chunk of 512 KiB passes seven halves on its way up and seven on its way down, each in half the time.
  const Constants& constants = default_constants();
  const Rate half = constants.rate("nccl.hopper.block_rate") * constants.number("nccl.hopper.tree.block_share");
  const double of_one_chunk = 14 * in_microseconds(kibibytes(512) / half) / 2;
  EXPECT_NEAR(saving("collective.sizes=[524288]") / of_one_chunk, 1, 0.02);
  EXPECT_NEAR(saving("collective.sizes=[268435456]") / of_one_chunk, 1, 0.1);
}

TEST(Blocks, TheRootOfATreeOfTwoNodesTakesItsChildWithAWholeBlock) {
  // So no half has a third buffer, and one channel moves as much as it does inside a node.
  constexpr std::string_view kTree = R"({"cluster": {"from": "dgx-a100", "node": {"nics": 4}},
      "nccl": {"env": {"NCCL_ALGO": "Tree", "NCCL_PROTO": "Simple", "NCCL_MAX_NCHANNELS": "1"}},
      "collective": {"sizes": ["4GiB"]}})";
  EXPECT_NEAR(test::time_us(kTree, {"cluster.nodes=2"}) / test::time_us(kTree, {"cluster.nodes=1"}), 1, 0.01);
}

}  // namespace
}  // namespace gradwire
