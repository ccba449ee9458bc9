"""Times whole gradwire processes against SimGrid's ring, and prints a table. `./dev bench` runs this."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SCENARIOS = Path(__file__).resolve().parent / "scenarios"
ROUNDS = 3
GROWTH = (1024, 10240, 102400)
UNEVEN_GROWTH = (512, 1664, 5120, 16384)


class Work(NamedTuple):
    name: str
    arguments: list[str]
    divisor: float  # The target is T over this.
    most_mib: int | None = None


def scenario(name: str, *changes: str) -> list[str]:
    return ["run", str(SCENARIOS / f"{name}.json"), *(word for change in changes for word in ("--set", change))]


ROCE = "--set cluster.transport=roce"
HASHED = f"{ROCE} --set cluster.fabric.kind=leaf-spine --set cluster.fabric.routing=ecmp"
FOUR_GPUS = "--set cluster.node.gpus=4 --set cluster.node.nics=4"
VARIANTS = "socket,fast-socket,switchml,roce"

WORK = [
    Work("ring-512", scenario("ring-512"), 1000),
    Work("alltoall-512", scenario("alltoall-512"), 200),
    Work("ring-512, chunk", scenario("ring-512", "engine=chunk"), 5),
    Work("gpt3-512", scenario("gpt3-512"), 400, 100),
    Work("gpt3-512-faults", scenario("gpt3-512-faults"), 60, 200),
    Work("gpt3-512-jitter", scenario("gpt3-512-jitter"), 8, 200),
    Work("deepseek-2048", scenario("deepseek-2048"), 8, 500),
    Work("llama-16384", scenario("llama-16384"), 10, 500),
    Work("llama-131072", scenario("llama-131072"), 1, 2048),
    Work("plan", ["plan", "--cluster", "dgx-h100", "--gpus", "512", "--model", "llama3-70b", "--tokens", "1T"], 2),
    Work("llama-4096-ecmp", scenario("llama-4096-ecmp"), 5),
    Work("train, 405B, ECMP", f"train --cluster dgx-h100 --gpus 4096 --model llama3-405b {HASHED}".split(), 0.5),
    Work("compare", f"compare --cluster gcp-a2 --gpus 512 --model gpt3-175b --variants {VARIANTS}".split(), 2),
    Work("diagnose", f"diagnose slow.log --cluster dgx-h100 {FOUR_GPUS}".split(), 2),
    Work("calibrate", ["calibrate", "healthy.log", "--cluster", "dgx-h100"], 2),
    Work("packet", f"collective --cluster dgx-h100 --nodes 64 -b 1G --engine packet {ROCE}".split(), 0.5),
]

# What `diagnose` and `calibrate` read. The simulator makes them, on clusters that differ from the ones assumed.
LOGS = {
    "slow.log": f"--nodes 128 {FOUR_GPUS} --set cluster.transport=slingshot --set cluster.node.nic_rate=200Gb/s",
    "healthy.log": "--nodes 64 --set cluster.node.nic_rate=380Gb/s",
}


class Timing(NamedTuple):
    seconds: float
    mib: float


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    # `diagnose` exits with 1 when it finds a slow run.
    if ran.returncode != (1 if "diagnose" in command else 0):
        sys.exit(f"{' '.join(command)} failed:\n{ran.stderr}")
    return ran


def least_seconds(command: list[str]) -> float:
    """Of as many runs as fit in half a second, and at least one."""
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        run(command)
        times.append(time.perf_counter() - start)
    return min(times)


def first_timing(command: list[str]) -> Timing:
    # GNU time is small, whereas a child of this interpreter would count the interpreter's memory as its own.
    start = time.perf_counter()
    kib = int(run(["/usr/bin/time", "-f", "%M", *command]).stderr.split()[-1])
    return Timing(time.perf_counter() - start, kib / 1024)


def best_timings(commands: dict[str, list[str]]) -> dict[str, Timing]:
    timings = {name: first_timing(command) for name, command in commands.items()}
    # A shared machine's speed drifts, so all take turns and each keeps its best.
    for name in list(commands) * (ROUNDS - 1):
        timings[name] = timings[name]._replace(seconds=min(timings[name].seconds, least_seconds(commands[name])))
    return timings


def growth_arguments(gpus: int) -> list[str]:
    base = json.loads((SCENARIOS / "llama-16384.json").read_text())["training"]
    batch = base["global_batch"] * gpus // base["gpus"]
    return scenario(
        "llama-16384", f"cluster.nodes={gpus // 8}", f"training.gpus={gpus}", f"training.global_batch={batch}"
    )


def uneven_growth_arguments(gpus: int) -> list[str]:
    fault = 'cluster.faults=[{"kind": "slow-nic", "node": 3, "factor": 0.5}]'
    return scenario("llama-4096-ecmp", f"cluster.nodes={gpus // 8}", f"training.global_batch={gpus // 2}", fault)


def in_yardsticks(divisor: float) -> str:
    return f"T/{divisor:.3g}" if 1 < divisor < 10 else (f"T/{divisor:.0f}" if divisor > 1 else f"{1 / divisor:.2g} T")


def target_row(work: Work, timing: Timing, yardstick: float) -> str:
    is_met = timing.seconds <= yardstick / work.divisor and timing.mib <= (work.most_mib or timing.mib)
    limit = f"{work.most_mib} MiB" if work.most_mib else ""
    return (
        f"| {work.name} | {timing.seconds:.3g} s | {in_yardsticks(yardstick / timing.seconds)} "
        f"| {in_yardsticks(work.divisor)} | {timing.mib:.0f} MiB | {limit} | {'yes' if is_met else 'NO'} |"
    )


def main(gradwire: str, simgrid_ring: str) -> None:
    growth = {f"{gpus:,}": growth_arguments(gpus) for gpus in GROWTH}
    growth |= {f"{gpus:,}, ECMP and a fault": uneven_growth_arguments(gpus) for gpus in UNEVEN_GROWTH}
    arguments = {work.name: work.arguments for work in WORK} | growth
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, cluster in LOGS.items():
            sweep = f"collective --cluster dgx-h100 -b 8 -e 4G {cluster}"
            Path(name).write_text(run([gradwire, *sweep.split()]).stdout)
        timings = best_timings({"T": [simgrid_ring]} | {name: [gradwire, *rest] for name, rest in arguments.items()})

    print(f"T = {timings['T'].seconds:.1f} s on {os.cpu_count()} cores\n")
    print("| Work | Time | Ratio | Target | Memory | Limit | Met |\n|---|---|---|---|---|---|---|")
    for work in WORK:
        print(target_row(work, timings[work.name], timings["T"].seconds))
    print("\n| GPUs | Time | Memory |\n|---|---|---|")
    for name in growth:
        print(f"| {name} | {timings[name].seconds:.3g} s | {timings[name].mib:.0f} MiB |")


if __name__ == "__main__":
    main(*sys.argv[1:])
