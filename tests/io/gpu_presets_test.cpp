#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/import/hardware.h"
#include "tests/support.h"

namespace gradwire {
namespace {

NodeListing dump_of_one_gpu(const std::string& device, int sm) {
  return read_nccl_xml(R"(<system><cpu><pci busid="0000:01:00.0" class="0x030200" device=")" + device +
                           R"("><gpu dev="0" sm=")" + std::to_string(sm) + R"("/></pci></cpu></system>)",
                       "dump.xml");
}

TEST(GpuPresets, ADumpNamesItsGpuOrAdmitsToAGuess) {
  for (const auto& [device, gpu] : {std::pair{"0x2331", "h100-pcie"}, {"0x26ba", "l20"}, {"0x2b85", "rtx-5090"}}) {
    EXPECT_EQ(dump_of_one_gpu(device, 90).gpu, gpu);
    EXPECT_FALSE(dump_of_one_gpu(device, 90).gpu_is_guess);
  }
  // 0x2230 is an RTX A6000, which has no preset.
  for (const auto& [sm, gpu] : {std::pair{86, "a10g"}, {89, "l40s"}, {103, "b300"}, {120, "rtx-pro-6000"}}) {
    EXPECT_EQ(dump_of_one_gpu("0x2230", sm).gpu, gpu);
    EXPECT_TRUE(dump_of_one_gpu("0x2230", sm).gpu_is_guess);
  }
}

TEST(GpuPresets, EachTrainsASmallModelBelowItsPeak) {
  constexpr std::string_view kOneGpu =
      R"({"cluster": {"node": {"gpus": 1}}, "training": {"model": "gpt2-124m", "gpus": 1,
      "precision": "fp16", "global_batch": 4, "micro_batch": 4, "sharding": "none", "recompute": "none"}})";
  for (const std::string& gpu : names_in(gpu_presets())) {
    const double mfu = test::run(kOneGpu, {"cluster.node.gpu=" + gpu})["training"]["mfu"];
    EXPECT_GT(mfu, 0) << gpu;
    EXPECT_LT(mfu, 1) << gpu;
  }
}

}  // namespace
}  // namespace gradwire
