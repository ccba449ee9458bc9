#include <gtest/gtest.h>

#include "io/catalog.h"
#include "workloads/training/memory.h"

namespace gradwire {
namespace {

// deepspeedai/DeepSpeed issue 3448: what leaves the GPUs must fit in their host.
TEST(HostMemory, HoldsWhatIsOffloaded) {
  const Gpu gpu{.architecture = "hopper",
                .sms = 132,
                .peaks = {FlopRate(6e13), FlopRate(5e14), FlopRate(1e15), FlopRate(1e15)},
                .memory_rate = gigabytes_per_second(3000)};
  const KernelModel kernels(gpu, default_constants());
  const TransformerLayer layer{SelfAttention{.heads = 8, .kv_heads = 8, .head_dim = 128}, Mlp{4096}};
  const Transformer model{.decoder_layers = {layer, layer}, .hidden = 1024, .vocab = 1024};
  const auto bytes_per_parameter = [&](Offload offload) {
    TrainingRun run{.model = model, .gpus = 8, .seq_len = 512, .global_batch = 8};
    run.layout.sharding = Sharding::kZero3;
    run.offload = offload;
    const auto schedule = schedule_of(run.layout);
    const Stage stage = make_stage(run, *schedule, cost_of(model, run, 1, kernels), {2}, 0, {}, kernels);
    return peak_memory(run, *schedule, stage, default_constants()).host * run.gpus / stage.parameters.total();
  };
  EXPECT_EQ(bytes_per_parameter({}), 0);
  // The update on the host needs the gradient there too.
  EXPECT_DOUBLE_EQ(bytes_per_parameter({.optimizer = true}), 2 + 12);
  EXPECT_DOUBLE_EQ(bytes_per_parameter({.parameters = true, .gradients = true, .optimizer = true}), 2 + 2 + 12);
  EXPECT_GT(bytes_per_parameter({.activations = true}), 0);
}

}  // namespace
}  // namespace gradwire
