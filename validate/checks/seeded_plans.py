"""Seeded jobs for Megatron-LM, torchtitan and DeepSpeed in turn, each with the first option that `plan` gives."""

import itertools
import json
import random
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

GENERATIONS = {"dgx-a100": 8, "aws-p4d": 8, "dgx-h100": 9, "aws-p5": 9, "dgx-b200": 10}
# Each with the fewest GPUs that it is planned for.
DENSE = {"gpt3-1.3b": 8, "gpt3-13b": 16, "llama2-7b": 8, "llama3-8b": 8, "llama3-70b": 64, "qwen3-32b": 32}
MODELS = {
    "megatron": DENSE
    | {"gpt3-175b": 128, "qwen2.5-7b": 8, "gemma3-12b": 16, "mixtral-8x7b": 32, "qwen3-30b-a3b": 32}
    | {"gpt-oss-20b": 16, "qwen3-next-80b-a3b": 64, "deepseek-v3": 512},
    "torchtitan": {"llama3-8b": 8, "llama3-70b": 64, "llama3-405b": 256, "qwen3-8b": 8, "qwen3-32b": 32}
    | {"qwen3-30b-a3b": 32, "gpt-oss-20b": 16, "llama4-scout": 64, "deepseek-v2": 256, "llama2-13b": 16},
    "deepspeed": DENSE | {"mixtral-8x7b": 32},
}
# What a user may ask for besides.
WISHES = [
    *[[]] * 5,
    ["--set", "training.pp=2"],
    ["--set", "training.pp=4"],
    ["--set", "training.tp=2"],
    ["--set", "training.recompute=full"],
    ["--set", "training.recompute=selective"],
    ["--set", "training.sharding=zero2"],
    ["--set", "training.sharding=zero3"],
    ["--set", 'training.offload=["optimizer"]'],
    ["--set", "training.software.cuda_graphs=partial"],
    ["--set", "training.optimizer_state=bf16"],
    ["--nic-rate", "25Gb/s"],
]


def answer(program: str, *arguments: str, given: str | None = None) -> Any:
    done = subprocess.run([program, *arguments, "--json"], input=given, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(arguments)}: {done.stderr}")
    return json.loads(done.stdout)


@dataclass
class Plan:
    program: str
    flags: list[str]
    generation: int
    option: Any

    def has_gap(self, key: str) -> bool:
        return any(gap["key"] == key for gap in self.option["launch"]["gaps"])

    def cluster_flags(self) -> list[str]:
        pairs = zip(self.flags[::2], self.flags[1::2], strict=True)
        return [word for pair in pairs if pair[0] in ("--cluster", "--nic-rate") for word in pair]

    def micro_batches(self) -> int:
        layout = self.option["layout"]
        return int(layout["global_batch"] // (layout["dp"] * layout["micro_batch"]))

    def chunk_layers(self) -> list[int]:
        training = answer(self.program, "run", "-", given=json.dumps(self.option["scenario"]))["training"]
        layout = training["layout"]
        return list(layout.get("layers_per_chunk", layout["layers_per_stage"]))


def seeded_job(seed: int) -> tuple[str, list[str]]:
    rng = random.Random(seed)
    framework = list(MODELS)[seed % len(MODELS)]
    cluster = rng.choice(list(GENERATIONS))
    model, fewest = rng.choice(list(MODELS[framework].items()))
    gpus = fewest * rng.choice([1, 1, 2, 3] if fewest < 256 else [1])
    precisions = ["bf16", "bf16", "fp8", "mxfp8"][: GENERATIONS[cluster] - 6]
    flags = {
        "--cluster": cluster,
        "--framework": framework,
        "--model": model,
        "--gpus": gpus,
        "--seq-len": rng.choice([2048, 4096, 8192, 32768]),
        "--global-batch": gpus * rng.choice([1, 2, 3, 5]) // rng.choice([1, 2]),
        "--precision": rng.choice(precisions),
    }
    return cluster, [str(word) for flag in flags.items() for word in flag] + rng.choice(WISHES)


def seeded_plans(program: str, count: int) -> Iterator[Plan]:
    """Jobs for which no layout fits are passed over. A short search is enough, since any layout must start."""

    def all_plans() -> Iterator[Plan]:
        for seed in itertools.count():
            cluster, flags = seeded_job(seed)
            try:
                best = answer(program, "plan", *flags, "--top", "1", "--simulations", "2")["best"]
            except RuntimeError as error:
                if "training." not in str(error):
                    raise
                continue
            if best:
                yield Plan(program, flags, GENERATIONS[cluster], best)

    return itertools.islice(all_plans(), count)
