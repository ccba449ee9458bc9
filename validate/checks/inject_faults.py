#!/usr/bin/env python3
"""Simulate clusters with a random fault each, and count how often `gradwire diagnose` names it.

Usage: inject_faults.py GRADWIRE TRIALS NOISE, where NOISE is the relative standard deviation put on each time.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

CAUSES = [
    "sockets",
    "gpudirect-off",
    "fewer-nics",
    "slow-link",
    "pcie-downgrade",
    "oversubscription",
    "hash-collisions",
]


def settings_for(cause: str, nodes: int, rng: random.Random) -> list[str]:
    def fault(**keys: object) -> list[str]:
        return [f"cluster.faults={json.dumps([keys])}"]

    node, index = rng.randrange(nodes), rng.randrange(8)
    dead_nic = fault(kind="dead-nic", node=node, nic=index)
    return {
        "sockets": ["cluster.transport=socket"],
        "gpudirect-off": ["nccl.env.NCCL_NET_GDR_LEVEL=LOC"],
        "fewer-nics": rng.choice([["cluster.node.nics=2"], ["cluster.node.nics=4"], dead_nic]),
        "slow-link": fault(kind="slow-nic", node=node, nic=index, factor=rng.uniform(0.1, 0.7)),
        "pcie-downgrade": fault(kind="slow-pcie", rank=8 * node + index, factor=rng.choice([0.25, 0.5])),
        "oversubscription": [f"cluster.fabric.oversubscription={rng.uniform(3, 8)}"],
        "hash-collisions": ["cluster.fabric.routing=ecmp", f"seed={rng.randrange(100, 1000)}"],
    }[cause]


def trial(program: str, cause: str, noise: float, rng: random.Random, log: Path) -> str:
    in_fabric = cause in ("oversubscription", "hash-collisions")
    nodes = 4 if in_fabric else rng.choice([2, 4])
    cluster = ["--cluster", rng.choice(["azure-ndv4", "dgx-h100"]), "--nodes", str(nodes), "--json"]
    if in_fabric or rng.random() < 0.5:
        cluster += ["--set", "cluster.fabric.kind=leaf-spine", "--set", "cluster.fabric.nodes_per_leaf=2"]
    op = rng.choice(["all_reduce", "all_gather", "alltoall"])
    changes = [word for setting in settings_for(cause, nodes, rng) for word in ("--set", setting)]
    sweep = [program, "collective", "--op", op, "-b", "1K", "-e", "4G", "-f", "4", *cluster, *changes]

    lines = [f"# Collective test starting: {op}_perf"]
    for point in json.loads(subprocess.check_output(sweep))["collective"]["points"]:
        factor = rng.gauss(1, noise)
        figures = (point["time_us"] * factor, point["algbw_GBps"] / factor, point["busbw_GBps"] / factor)
        lines.append(f"{point['bytes']} {point['count']} float sum -1 " + "{:.2f} {:.2f} {:.2f} 0".format(*figures))
    log.write_text("\n".join(lines) + "\n")

    result = json.loads(subprocess.run([program, "diagnose", str(log), *cluster], stdout=subprocess.PIPE).stdout)
    if result["healthy"]:
        return "within tolerance"
    named = [entry["cause"] for entry in result["causes"]]
    return "first" if cause in named[:1] else "second" if cause in named[:2] else "missed"


def main() -> None:
    program, trials, noise = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    rng = random.Random(0)
    total: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for cause in CAUSES:
            outcomes = Counter(trial(program, cause, noise, rng, Path(folder, "log")) for _ in range(trials))
            print(cause, dict(outcomes), flush=True)
            total += outcomes
    print("all", dict(total))


if __name__ == "__main__":
    main()
