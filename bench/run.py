"""Times whole gradwire processes against SimGrid's ring, and prints a table. `./dev bench` runs this."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SCENARIOS = Path(__file__).parent / "scenarios"
ROUNDS = 5
GROWTH = (1024, 10240, 102400)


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


def least_seconds(command: list[str]) -> float:
    """Of as many runs as fit in half a second, and at least one."""
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        run(command)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mib(command: list[str]) -> float:
    # GNU time is small, whereas a child of this interpreter would count the interpreter's memory as its own.
    return int(run(["/usr/bin/time", "-f", "%M", *command]).split()[-1]) / 1024


def growth_arguments(gpus: int) -> list[str]:
    base = json.loads((SCENARIOS / "llama-16384.json").read_text())["training"]
    batch = base["global_batch"] * gpus // base["gpus"]
    return scenario(
        "llama-16384", f"cluster.nodes={gpus // 8}", f"training.gpus={gpus}", f"training.global_batch={batch}"
    )


def target_row(work: Work, seconds: float, mib: float, yardstick: float) -> str:
    is_met = seconds <= yardstick / work.divisor and mib <= (work.most_mib or mib)
    limit = f"{work.most_mib} MiB" if work.most_mib else ""
    return (
        f"| {work.name} | {seconds:.3g} s | T/{yardstick / seconds:.0f} | T/{work.divisor} | {mib:.0f} MiB "
        f"| {limit} | {'yes' if is_met else 'NO'} |"
    )


def main(gradwire: str, simgrid_ring: str) -> None:
    commands = {work.name: [gradwire, *work.arguments] for work in WORK}
    commands |= {f"{gpus:,}": [gradwire, *growth_arguments(gpus)] for gpus in GROWTH}
    # A shared machine's speed drifts, so all take turns and each keeps its best.
    rounds = [
        {name: least_seconds(command) for name, command in {"T": [simgrid_ring], **commands}.items()}
        for _ in range(ROUNDS)
    ]
    seconds = {name: min(times[name] for times in rounds) for name in rounds[0]}

    print(f"T = {seconds['T']:.1f} s on {os.cpu_count()} cores\n")
    print("| Work | Time | Ratio | Target | Memory | Limit | Met |\n|---|---|---|---|---|---|---|")
    for work in WORK:
        print(target_row(work, seconds[work.name], peak_mib(commands[work.name]), seconds["T"]))
    print("\n| GPUs | Time | Memory |\n|---|---|---|")
    for name in (f"{gpus:,}" for gpus in GROWTH):
        print(f"| {name} | {seconds[name]:.3g} s | {peak_mib(commands[name]):.0f} MiB |")


if __name__ == "__main__":
    main(*sys.argv[1:])
