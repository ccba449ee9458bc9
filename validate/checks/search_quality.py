#!/usr/bin/env python3
"""Set the layouts that `train` and `compare` find against the best of all, on seeded random jobs.

Usage: search_quality.py GRADWIRE JOBS. It exits with 1 if any step is more than 2% above the best.
"""

import json
import random
import subprocess
import sys
from typing import Any

MOST_GAP = 0.02
# With this many, a search ends only when every layout is simulated or ruled out by its lower bound.
EVERY_LAYOUT = ["--simulations", "100000"]
VARIANTS = ["socket", "roce"]
MODELS = ["gpt3-1.3b", "gpt3-6.7b", "gpt3-13b", "llama3-8b", "llama2-7b", "mixtral-8x7b", "qwen3-30b-a3b"]


def random_job(seed: int) -> list[str]:
    rng = random.Random(seed)
    model = MODELS[seed % len(MODELS)]
    gpus = rng.choice([32, 64] if model in MODELS[-2:] else [16, 32, 64, 128])
    flags = {
        "--cluster": rng.choice(["dgx-a100", "dgx-h100"]),
        "--set": f"cluster.node.nics={rng.choice([1, 2, 8])}",
        "--nic-rate": rng.choice(["10Gb/s", "25Gb/s", "100Gb/s", "200Gb/s"]),
        "--model": model,
        "--gpus": gpus,
        "--seq-len": rng.choice([2048, 4096]),
        "--global-batch": gpus * rng.choice([1, 2, 4]),
    }
    return [str(word) for flag in flags.items() for word in flag]


def main(program: str, jobs: int) -> int:
    def run(*arguments: str) -> Any:
        return json.loads(subprocess.run([program, *arguments, "--json"], capture_output=True, check=True).stdout)

    gaps: dict[str, list[float]] = {"train": [], "compare": []}
    for seed in range(jobs):
        job = random_job(seed)
        transport = VARIANTS[seed % len(VARIANTS)]
        best = run("train", *job, "--transport", transport, *EVERY_LAYOUT)["training"]["step_s"]
        compared = run("compare", *job, "--variants", ",".join(VARIANTS), "--seeds", "1", "--spreads", "0")
        found = {
            "train": run("train", *job, "--transport", transport)["training"]["step_s"],
            "compare": compared["variants"][VARIANTS.index(transport)]["own_layout"]["time_s"],
        }
        for command, step in found.items():
            gaps[command].append(step / best - 1)
            if gaps[command][-1] > MOST_GAP:
                print(
                    f"{command} is {gaps[command][-1]:.1%} above the best on {transport}: {' '.join(job)}", flush=True
                )
    for command, own in gaps.items():
        exact = sum(gap < 1e-9 for gap in own)
        print(f"{command}: the best layout in {exact} of {jobs} jobs, and at worst {max(own):.1%} above it")
    return int(any(max(own) > MOST_GAP for own in gaps.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
