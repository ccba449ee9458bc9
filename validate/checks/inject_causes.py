#!/usr/bin/env python3
"""Simulate training jobs with one random fault each, and score `gradwire explain` on their scripts and logs.

Usage: inject_causes.py GRADWIRE TRIALS NOISE, where TRIALS is for each cause, and NOISE is the relative standard
deviation put on each logged step. The faults are not the ones that `explain` fits: a power cap or slow memory, a slow
launch, slower NICs or a single slow one, and one slow GPU at any rank or jitter on all.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

CAUSES = ["kernels", "host", "network", "straggler"]
CLUSTERS = {"dgx-h100": ("h100-sxm", 700, 400), "dgx-a100": ("a100-sxm-80gb", 400, 200)}  # GPU, watts, NIC's Gb/s.
LEAST_SLOWDOWN = 1.1  # A fault that hides behind the rest of the step is drawn again.


def script_for(rng: random.Random, gpus: int) -> str:
    layers, hidden = rng.choice([(8, 2048), (16, 4096), (24, 2048)])
    tp, pp = rng.choice([(1, 1), (2, 1), (4, 1), (1, 2), (2, 2)])
    overlap = rng.choice(["", "--overlap-grad-reduce --overlap-param-gather"])
    return (
        f"torchrun --nnodes {gpus // 8} --nproc_per_node 8 pretrain_gpt.py --num-layers {layers} --hidden-size {hidden}"
        f" --num-attention-heads 16 --vocab-size 32000 --swiglu --seq-length {rng.choice([2048, 4096])} --bf16"
        f" --micro-batch-size 1 --global-batch-size {gpus * 4} --tensor-model-parallel-size {tp} --sequence-parallel"
        f" --pipeline-model-parallel-size {pp} --use-distributed-optimizer {overlap}\n"
    )


def fault_for(cause: str, cluster: str, gpus: int, rng: random.Random) -> str:
    gpu, watts, rate = CLUSTERS[cluster]
    share = rng.uniform(0.15, 0.7)
    slow_nic = {"kind": "slow-nic", "node": rng.randrange(gpus // 8), "nic": rng.randrange(8), "factor": share}
    slow_gpu = {"kind": "slow-gpu", "rank": rng.randrange(gpus), "factor": rng.uniform(0.4, 0.85)}
    return rng.choice(
        {
            "kernels": [
                "cluster.node.gpu=" + json.dumps({"from": gpu, "watts": watts * rng.uniform(0.4, 0.8)}),
                f"cluster.constants.gpu.memory_efficiency={share}",
            ],
            "host": [f"training.software.launch_time={rng.uniform(80, 400)}us"],
            "network": [f"cluster.node.nic_rate={rate * share}Gb/s", f"cluster.faults={json.dumps([slow_nic])}"],
            "straggler": [f"cluster.faults={json.dumps([slow_gpu])}", f"training.jitter={rng.uniform(0.1, 0.3)}"],
        }[cause]
    )


def main() -> None:
    program, trials, noise = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])

    def ask(*arguments: object) -> Any:
        done = subprocess.run([program, *map(str, arguments), "--json"], capture_output=True, text=True, check=True)
        return json.loads(done.stdout)

    def step_of(*arguments: object) -> float:
        return float(ask("train", *arguments)["training"]["step_s"])

    rng = random.Random(1)
    total: Counter[str] = Counter()
    widths = []
    with tempfile.TemporaryDirectory() as folder:
        script, log = Path(folder, "job.sh"), Path(folder, "job.log")
        for cause in CAUSES:
            counts: Counter[str] = Counter()
            while counts["jobs"] < trials:
                cluster, gpus = rng.choice(list(CLUSTERS)), rng.choice([16, 32])
                script.write_text(script_for(rng, gpus))
                job = [script, "--cluster", cluster]
                fault = ["--set", fault_for(cause, cluster, gpus, rng)]
                step = step_of(*job, *fault)
                if step < LEAST_SLOWDOWN * step_of(*job):
                    continue
                times = [1e3 * step * rng.gauss(1, noise) for _ in range(10)]
                log.write_text(
                    "".join(f" iteration {i}/ 10 | elapsed time per iteration (ms): {t:.1f} |\n" for i, t in enumerate(times, 1))
                )
                answer = ask("explain", log, *job)
                low, high = answer["forecast"]["step_range_s"]
                widths.append(high / low)
                counts["jobs"] += 1
                counts["listed"] += cause in [one["cause"] for one in answer["causes"]]
                counts["inside"] += low <= step_of(*job, *fault, "--gpus", 4 * gpus) <= high
            print(cause, dict(counts), flush=True)
            total += counts
    print("all", dict(total), f"median forecast spans a factor of {sorted(widths)[len(widths) // 2]:.1f}")


if __name__ == "__main__":
    main()
