"""Times whole gradwire processes against SimGrid's ring, and prints a table. `./dev bench` runs this."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SCENARIOS = Path(__file__).parent / "scenarios"


class Work(NamedTuple):
    name: str
    arguments: list[str]
    divisor: int  # The target is T over this.
    most_mib: int | None = None


def scenario(name: str, *changes: str) -> list[str]:
    return ["run", str(SCENARIOS / f"{name}.json"), *(word for change in changes for word in ("--set", change))]


WORK = [
    Work("ring-512", scenario("ring-512"), 1000),
    Work("alltoall-512", scenario("alltoall-512"), 200),
    Work("ring-512, chunk", scenario("ring-512", "engine=chunk"), 5),
    Work("gpt3-512", scenario("gpt3-512"), 200, 100),
    Work("gpt3-512-faults", scenario("gpt3-512-faults"), 20, 200),
    Work("gpt3-512-jitter", scenario("gpt3-512-jitter"), 8, 200),
    Work("deepseek-2048", scenario("deepseek-2048"), 8, 500),
    Work("llama-16384", scenario("llama-16384"), 10, 500),
    Work("llama-131072", scenario("llama-131072"), 1, 2048),
    Work("plan", ["plan", "--cluster", "dgx-h100", "--gpus", "512", "--model", "llama3-70b", "--tokens", "1T"], 2),
]


def run(command: list[str]) -> str:
    """Returns what it wrote to standard error."""
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{ran.stderr}")
    return ran.stderr


def least_seconds(command: list[str], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        run(command)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mib(command: list[str]) -> float:
    # GNU time is small, whereas a child of this interpreter would count the interpreter's memory as its own.
    return int(run(["/usr/bin/time", "-f", "%M", *command]).split()[-1]) / 1024


def measure(command: list[str]) -> tuple[float, float]:
    return least_seconds(command, runs=3), peak_mib(command)


def print_targets(gradwire: str, yardstick: float) -> None:
    print(f"T = {yardstick:.1f} s on {os.cpu_count()} cores\n")
    print("| Work | Time | Ratio | Target | Memory | Limit | Met |\n|---|---|---|---|---|---|---|")
    for work in WORK:
        seconds, mib = measure([gradwire, *work.arguments])
        is_met = seconds <= yardstick / work.divisor and mib <= (work.most_mib or mib)
        limit = f"{work.most_mib} MiB" if work.most_mib else ""
        print(
            f"| {work.name} | {seconds:.3g} s | T/{yardstick / seconds:.0f} | T/{work.divisor} | {mib:.0f} MiB "
            f"| {limit} | {'yes' if is_met else 'NO'} |",
            flush=True,
        )


def print_growth(gradwire: str) -> None:
    base = json.loads((SCENARIOS / "llama-16384.json").read_text())["training"]
    print("\n| GPUs | Time | Memory |\n|---|---|---|")
    for gpus in (1024, 10240, 102400):
        batch = base["global_batch"] * gpus // base["gpus"]
        changes = f"cluster.nodes={gpus // 8}", f"training.gpus={gpus}", f"training.global_batch={batch}"
        seconds, mib = measure([gradwire, *scenario("llama-16384", *changes)])
        print(f"| {gpus:,} | {seconds:.3g} s | {mib:.0f} MiB |", flush=True)


if __name__ == "__main__":
    program, simgrid_ring = sys.argv[1:]
    print_targets(program, least_seconds([simgrid_ring], runs=3))
    print_growth(program)
