#include "report/pair_plan.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/result_writer.h"

namespace gradwire {

Json to_json(const PairPlan& plan) {
  Json rounds = Json::array();
  for (const PairPlan::Round& round : plan.rounds) {
    Json& entry = rounds.emplace_back(Json{{"pairs", Json::array()}});
    if (round.gpu) entry["gpu"] = *round.gpu;
    for (const auto& [one, other] : round.pairs) entry["pairs"].push_back(Json::array({one, other}));
  }
  return {{"gpus_per_node", plan.gpus_per_node}, {"rounds", std::move(rounds)}, {"warnings", to_json(plan.warnings)}};
}

std::string to_text(const PairPlan& plan) {
  std::string script = fmt::format(R"(#!/usr/bin/env bash
# Runs gradwire-probe on pairs of hosts. Start it inside a Slurm allocation of them all, in a folder that they share;
# for another launcher, change run_pair. Then: gradwire diagnose --cluster CLUSTER pair-*.json
probe=${{PROBE:-gradwire-probe}}
gpus={}

# run_pair HOST HOST [GPU]
run_pair() {{
  local tasks=$gpus only=()
  if [[ -n ${{3:-}} ]]; then tasks=1 only=(env "CUDA_VISIBLE_DEVICES=$3"); fi
  srun --nodes=2 --nodelist="$1,$2" --ntasks=$((2 * tasks)) --ntasks-per-node=$tasks --gpus-per-node=$gpus --gpu-bind=none \
    "${{only[@]}}" "$probe" collectives --op all_gather --sizes 1MiB..4GiB -o "pair-$1-$2${{3:+-gpu$3}}.json" ||
    echo "the run on $1 and $2 failed, which makes both suspects" >&2
}}
)",
                                   plan.gpus_per_node);
  for (const PairPlan::Round& round : plan.rounds) {
    script += '\n';
    for (const auto& [one, other] : round.pairs) {
      script += fmt::format("run_pair {} {}{} &\n", one, other, round.gpu ? fmt::format(" {}", *round.gpu) : "");
    }
    script += "wait\n";
  }
  return script;
}

}  // namespace gradwire
