#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/import/jobs/job.h"
#include "io/import/jobs/shell.h"
#include "io/scenario_reader.h"
#include "tests/support.h"

namespace gradwire::test {
namespace {

using jobs::JobFile;
using testing::ElementsAre;
using testing::HasSubstr;

jobs::Words last_command(const std::string& script) {
  return jobs::follow_script(script, "job.sh", {}).commands.back();
}

jobs::ImportedJob imported_job(const std::vector<JobFile>& files, const Changes& given = {}) {
  return jobs::import_job(jobs::read_job_files(files, {}, scenario("{}", given)));
}

// The resolved `training`, which must have these keys.
Json expect_training(const jobs::ImportedJob& job, const char* wanted) {
  Json training = resolved_json(read_scenario(*job.scenario))["training"];
  const Json found = training.flatten();
  const Json keys = Json::parse(wanted).flatten();
  for (const auto& [key, value] : keys.items()) EXPECT_EQ(found.value(key, Json()), value) << key;
  return training;
}

std::string job_refusal(const std::vector<JobFile>& files, const Changes& given = {}) {
  try {
    imported_job(files, given);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

constexpr const char* kMegatronShape =
    " pretrain_gpt.py --num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 512 --micro-batch-size "
    "2 ";

TEST(Shell, ExpandsWordsAsBashDoes) {
  EXPECT_THAT(last_command("A='x y'; B=(1 \"2 3\"); B+=(4)\nrun $A \"$A\" \"${B[@]}\" ${#B[@]} '$A' a\\\nb # c"),
              ElementsAre("run", "x", "y", "x y", "1", "2 3", "4", "3", "$A", "ab"));
  EXPECT_THAT(last_command("N=${N:-4}; : ${M:=3}; N=$1; run ${N:-5} $((M * (2 + 5) / 2)) `expr $M \\* 2` ${M:+y}"),
              ElementsAre("run", "5", "10", "6", "y"));
}

TEST(Shell, FollowsBranchesLoopsAndFunctions) {
  EXPECT_THAT(last_command(R"(
      pick() { case $1 in s*|t) L=1;; *) L=2;; esac; }
      pick small
      if [ $L -gt 1 ]; then A=a; elif [[ -z $UNSET && $L == 1 ]]; then A=b; else A=c; fi
      for i in 1 2; do A+=$i; done
      [ "$A" = x ] && A=wrong
      srun -N2 bash -c "run $A" > log 2>&1)"),
              ElementsAre("srun", "-N2", "run", "b12"));
}

TEST(Shell, RunsNothing) {
  const Scratch scratch;
  const std::string script = fmt::format(
      "A=$(touch {0}); B=`touch {0}`; touch {0}; echo a > {0}; eval 'touch {0}'\n"
      "cat <<E > {0}\n$(touch {0})\nE\ntorchrun --nproc_per_node 2 {1}",
      scratch.path("x"), kMegatronShape);
  EXPECT_EQ(command("explain " + scratch.write("job.sh", script)).status, 0);
  EXPECT_FALSE(std::filesystem::exists(scratch.path("x")));
}

TEST(JobFiles, EndlessOnesAreRefused) {
  std::string doubling = "A=xxxxxxxx\n";
  std::string aliases = "a0: &a0 [x, x, x, x]\n";
  for (int i = 1; i < 40; ++i) {
    doubling += "A=\"$A$A\"\n";
    aliases += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}]\n", i, i - 1);
  }
  EXPECT_THAT(job_refusal({{"a.sh", doubling}}), HasSubstr("limit"));
  EXPECT_THAT(job_refusal({{"a.sh", "f() { f; }; f"}}), HasSubstr("limit"));
  EXPECT_THAT(job_refusal({{"a.yaml", aliases}}), HasSubstr("limit"));
  EXPECT_THAT(job_refusal({{"a.toml", "[model]\nname = "}}), HasSubstr("a.toml: line 2"));
}

TEST(JobFiles, WhatIsMissingIsAskedFor) {
  const JobFile script{"a.sh", fmt::format("torchrun --nnodes $(wc -l < hosts) --nproc_per_node 8 {} "
                                           "--tensor-model-parallel-size $TP",
                                           kMegatronShape)};
  EXPECT_THAT(job_refusal({script}), testing::AllOf(HasSubstr("${TP}"), HasSubstr("--var")));
  EXPECT_THAT(job_refusal({script}, {"training.tp=2"}), HasSubstr("give --gpus"));
  expect_training(imported_job({script}, {"training.tp=2", "training.gpus=16"}), R"({"global_batch": 16})");
  EXPECT_THAT(job_refusal({{"a.yaml", "base_model: someone/unheard-of"}}), HasSubstr("give --model"));
}

TEST(JobFiles, MegatronHasItsOwnDefaults) {
  const std::string launch = fmt::format("torchrun --nnodes=2 --nproc-per-node 4 {}", kMegatronShape);
  expect_training(imported_job({{"a.sh", launch + "--swiglu --num-query-groups 2 --sequence-parallel"}}), R"({
      "gpus": 8, "global_batch": 16, "precision": "fp32", "sharding": "none", "sequence_parallel": false,
      "model": {"ffn": 2048, "kv_heads": 12, "tied_embeddings": true},
      "software": {"overlap_gradients": false, "dropout": true, "fused_loss": false}})");
  expect_training(imported_job({{"a.sh", launch + "--bf16 --pipeline-model-parallel-size 2 --num-experts 4 "
                                                  "--pipeline-model-parallel-layout 'Et*2|(ttt|)*2t*4L' "
                                                  "--moe-layer-freq '([0]*2+[1]*10)' --micro-batch-size=1"}}),
                  R"({"vpp": 2, "layers_per_stage": [5, 7], "micro_batch": 1, "model": {"dense_layers": 2, "top_k": 2},
                      "software": {"fp32_gradients": true}})");
}

TEST(JobFiles, ALogOverridesTheScriptAndItsLastRunCounts) {
  std::string log;
  for (const int tp : {1, 2}) {
    log += fmt::format(
        "[rank0]:using world size: 4, data-parallel size: 2\r\n"
        "[rank0]:  tensor_model_parallel_size ....... {}\r\n",
        tp);
    for (const auto& [step, time] : {std::pair{1, 9000}, {2, 100}, {3, 300}, {4, 110}})
      log += fmt::format("3: \x1b[32m iteration {}/ 9 | elapsed time per iteration (ms): {}.0 |\n", step, time * tp);
  }
  const jobs::ImportedJob job =
      imported_job({{"a.log", log}, {"a.sh", fmt::format("python {} --tensor-model-parallel-size 4", kMegatronShape)}});
  expect_training(job, R"({"gpus": 4, "tp": 2})");
  EXPECT_DOUBLE_EQ(*job.step_s, 0.220);
}

TEST(JobFiles, NemoResolvesReferences) {
  expect_training(imported_job({{"a.yaml", R"(
trainer: {devices: 4, num_nodes: 2, precision: 16-mixed}
shape: &shape {num_layers: 8, hidden_size: 256, num_attention_heads: 4}
model:
  <<: *shape
  ffn_hidden_size: ${multiply:3, ${.hidden_size}}
  global_batch_size: ${multiply:${trainer.devices},8}
  fp8: false
  fp8_hybrid: true
  optim: {name: distributed_fused_adam})"}}),
                  R"({"gpus": 8, "micro_batch": 4, "global_batch": 32, "seq_len": 512, "precision": "fp16",
                      "sharding": "zero1", "model": {"ffn": 768}})");
}

TEST(JobFiles, TorchtitanSplitsLayersAndTimesByTokens) {
  const JobFile toml{"a.toml",
                     "[model]\nname = 'llama3'\nflavor = '8B'\n[parallelism]\npipeline_parallel_degree = 4\n"
                     "[quantize.linear.float8]\nenable_fsdp_float8_all_gather = true"};
  const jobs::ImportedJob job =
      imported_job({toml, {"a.log", "step: 1 tps: 10\nstep: 2 tps: 2,048\n"}}, {"training.gpus=8"});
  // The embedding and the output layer make 34, which is 9, 9, 8 and 8.
  expect_training(job, R"({"layers_per_stage": [8, 9, 8, 7], "micro_batch": 1, "global_batch": 16, "seq_len": 2048,
                           "recompute": "selective", "precision": "bf16"})");
  EXPECT_DOUBLE_EQ(*job.step_s, 16.0 * 2048 / 8 / 2048);
}

TEST(JobFiles, DeepSpeedTakesAutoFromItsCaller) {
  const JobFile json{"z.json", R"({"train_micro_batch_size_per_gpu": "auto", "bf16": {"enabled": "auto"},
      "zero_optimization": {"stage": 2, "reduce_bucket_size": 2e8, "offload_optimizer": {"device": "cpu"}}})"};
  const JobFile factory{"a.yaml",
                        "model_name_or_path: meta-llama/Llama-3.1-8B-Instruct\ncutoff_len: 256\nbf16: true\n"
                        "per_device_train_batch_size: 2\ngradient_accumulation_steps: 3\ndeepspeed: z.json"};
  expect_training(imported_job({json, factory}, {"training.gpus=4"}), R"({"global_batch": 24, "sharding": "zero2",
      "precision": "bf16", "offload": ["optimizer"], "lora": {"rank": 8}, "recompute": "full", "model": {"layers": 32},
      "software": {"bucket": 400000000, "overlap_gradients": false}})");
}

TEST(JobFiles, TrainersLogGivesTheGpusAndThePace) {
  const JobFile log{"a.log",
                    "Loading shards: 100%|##| 2/2 [09:00<00:00, 270.00s/it]\n***** Running training *****\n"
                    "  Instantaneous batch size per device = 4\n"
                    "  Total train batch size (w. parallel, distributed & accumulation) = 1,024\n"
                    "  Gradient Accumulation steps = 16\n"
                    " 10%|# | 1/10 [00:09<01:21,  9.00s/it]\r 20%|# | 2/10 [00:09<00:04,  2.00it/s]\r"};
  const jobs::ImportedJob job = imported_job({log}, {"training.model=gpt2-124m", "training.seq_len=128"});
  expect_training(job, R"({"gpus": 16, "global_batch": 1024, "framework": "transformers"})");
  EXPECT_DOUBLE_EQ(*job.step_s, 0.5);
}

TEST(JobFiles, TrainersStateMayHoldANan) {
  const JobFile state{"trainer_state.json", R"({"train_batch_size": 2, "global_step": 10,
      "log_history": [{"grad_norm": NaN}, {"train_runtime": 20.0, "train_samples_per_second": 11.9}]})"};
  const jobs::ImportedJob job =
      imported_job({state}, {"training.model=gpt2-124m", "training.seq_len=128", "training.gpus=4"});
  expect_training(job, R"({"micro_batch": 2, "global_batch": 24})");
  EXPECT_DOUBLE_EQ(*job.step_s, 2);
}

}  // namespace
}  // namespace gradwire::test
