"""The 512-GPU study: why did GPT-175B with FSDP on AWS p4d lose 30% of its speed between 128 and 512 GPUs?

Run it from a checkout: python3 examples/fsdp_512.py [PROGRAM]. PROGRAM defaults to build/gradwire.
The measurements are Meta's and AWS's (March 2022), as read off their chart into validate/reference/training.jsonl.
"""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOKENS = 300e9
SEQ_LEN = 512
BEST_BATCH = 20  # Sequences for each GPU.
NODE_HOUR_USD = 32.7726  # On demand in us-east-1, June 2022.
SIZES = (16, 32, 64, 128, 256, 512)
FITTED_BATCHES = (2, 8, 20)

Point = tuple[int, int]  # GPUs, and sequences for each.
Settings = dict[str, Any]

AS_PUBLISHED: Settings = {
    "cluster.from": "aws-p4d",
    "training.model": {"from": "gpt3-175b", "vocab": 50000, "tied_embeddings": False},
    "training.seq_len": SEQ_LEN,
    "training.precision": "fp16",
    "training.optimizer": "sgd",
    "training.attention": "unfused",
    "training.software_year": 2022,
}
FSDP: Settings = {
    "training.framework": "fsdp",
    "training.sharding": "zero3",
    "training.recompute": "full",
    "training.offload": ["params", "grads", "activations"],
    "training.software.units_per_layer": 6,
    # The measured step is a fixed part plus so much for each sequence, so the gathers were hardly hidden.
    "training.software.overlap_parameters": False,
}
PREFETCHING: Settings = {"training.software.overlap_parameters": True}


@dataclass(frozen=True)
class Mechanism:
    name: str
    key: str  # A scenario key if it starts with "cluster.", and otherwise a constant.
    unit: str
    start: float
    bounds: tuple[float, float]

    def settings(self, value: float, rate_share: float) -> Settings:
        # The run was slow on few GPUs too, so every fit also finds the share of the line rate that it got.
        constants = {"efa.efficiency": rate_share}
        if not self.key.startswith("cluster."):
            return {"cluster.constants": constants | {self.key: value}}
        # The loss begins above 128 GPUs, so that is taken as one leaf's worth.
        fabric = {"cluster.fabric.nodes_per_leaf": 16, "placement": "scattered", self.key: value}
        return {"cluster.constants": constants} | fabric


MECHANISMS = (
    Mechanism("per-hop latency", "efa.latency", "us", 250, (5, 2000)),
    Mechanism("stragglers", "gpu.speed_spread", "spread", 0.05, (0.001, 1)),
    Mechanism("fabric contention", "cluster.fabric.oversubscription", "to 1", 6, (1, 64)),
    Mechanism("host offload", "software.host_update_rate", "GB/s", 20, (1, 200)),
)


def measured_steps() -> dict[Point, float]:
    steps = {}
    for line in (ROOT / "validate/reference/training.jsonl").read_text().splitlines():
        case = json.loads(line)
        if case.get("id", "").startswith("meta-aws-"):
            training = case["scenario"]["training"]
            steps[training["gpus"], training["micro_batch"]] = case["measured"]["step_s"]
    return steps


def days(step_s: float, gpus: int = 512) -> float:
    return TOKENS / (gpus * BEST_BATCH * SEQ_LEN) * step_s / 86400


def dollars(step_s: float, gpus: int = 512) -> float:
    return days(step_s, gpus) * 24 * gpus / 8 * NODE_HOUR_USD


def scaling_loss(step_128: float, step_512: float) -> tuple[float, float, float]:
    """Days, dollars and the share that 512 GPUs lose against perfect scaling, which would keep the step's time."""
    lost = step_512 - step_128
    return days(lost), dollars(lost), lost / step_128


class Simulator:
    def __init__(self, program: str) -> None:
        self.program = program

    def call(self, command: list[str], settings: Settings) -> Any:
        sets = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
        done = subprocess.run([self.program, *command, "--json", *sets], input="{}", capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout)

    def step(self, point: Point, changes: Settings) -> float:
        gpus, batch = point
        size = {"training.gpus": gpus, "training.micro_batch": batch, "training.global_batch": gpus * batch}
        return float(self.call(["run", "-"], AS_PUBLISHED | FSDP | size | changes)["training"]["step_s"])

    def steps(self, points: list[Point], changes: Settings) -> list[float]:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda point: self.step(point, changes), points))

    def best_layout(self, changes: Settings) -> tuple[float, str]:
        """Megatron-LM of the same year, on the same batch, with nothing offloaded."""
        size = {"training.gpus": 512, "training.global_batch": 512 * BEST_BATCH}
        result = self.call(["train"], AS_PUBLISHED | size | changes)
        chosen = result["scenario"]["training"]
        layout = ", ".join(
            f"{key} {chosen[key]}" for key in ("tp", "pp", "vpp", "micro_batch", "sharding", "recompute")
        )
        return result["training"]["step_s"], layout


def dot(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def fit(simulator: Simulator, mechanism: Mechanism, measured: dict[Point, float]) -> tuple[float, float, float]:
    """The mechanism's value, the share of the line rate and the RMS error, by damped Gauss-Newton on logarithms."""
    points = list(measured)

    def errors(value: float, share: float) -> list[float]:
        steps = simulator.steps(points, mechanism.settings(value, share))
        return [math.log(step / measured[point]) for step, point in zip(steps, points, strict=True)]

    def slopes(moved: list[float]) -> list[float]:
        return [(after - before) / math.log(nudge) for after, before in zip(moved, residuals, strict=True)]

    value, share, nudge, damping = mechanism.start, 0.5, 0.9, 0.01
    residuals = errors(value, share)
    for _ in range(6):
        a, b = slopes(errors(max(value * nudge, mechanism.bounds[0]), share)), slopes(errors(value, share * nudge))
        aa, ab, bb = dot(a, a) + damping, dot(a, b), dot(b, b) + damping
        ar, br, determinant = dot(a, residuals), dot(b, residuals), aa * bb - ab * ab
        next_value = value * math.exp((ab * br - bb * ar) / determinant)
        next_value = min(max(next_value, mechanism.bounds[0]), mechanism.bounds[1])
        next_share = min(share * math.exp((ab * ar - aa * br) / determinant), 1)
        trial = errors(next_value, next_share)
        if dot(trial, trial) < dot(residuals, residuals):
            value, share, residuals = next_value, next_share, trial
        else:
            damping *= 10
    return value, share, math.sqrt(dot(residuals, residuals) / len(points))


def print_curve(name: str, steps: list[float], note: str = "") -> None:
    lost_days, lost_dollars, _ = scaling_loss(steps[SIZES.index(128)], steps[-1])
    cells = "".join(f"{step:7.1f}" for step in steps)
    print(f"{name:24}{cells}{lost_days:11.1f}{lost_dollars / 1e6:7.2f}  {note}".rstrip(), flush=True)


def print_savings(simulator: Simulator, title: str, changes: Settings) -> None:
    point = (512, BEST_BATCH)
    base = simulator.step(point, changes)
    print(f"\n{title}: {days(base):.1f} days, USD {dollars(base) / 1e6:.2f}M on 512 GPUs")
    layout_step, layout = simulator.best_layout(changes)
    for name, step in (
        ("4 x 200 Gb/s a node", simulator.step(point, changes | {"cluster.node.nic_rate": "200Gb/s"})),
        ("prefetching every gather", simulator.step(point, changes | PREFETCHING)),
        (f"Megatron-LM ({layout})", layout_step),
    ):
        print(f"  saves {days(base - step):5.1f} days, USD {dollars(base - step) / 1e6:5.2f}M: {name}")


def main(program: str) -> None:
    simulator = Simulator(program)
    measured = measured_steps()
    curve = [(gpus, BEST_BATCH) for gpus in SIZES]
    lost_days, lost_dollars, share = scaling_loss(measured[128, BEST_BATCH], measured[512, BEST_BATCH])
    print(f"Measured loss on 512 GPUs: {lost_days:.1f} days and USD {lost_dollars / 1e6:.1f} million, {share:.0%} more")

    print(f"\n{'step in s, GPUs:':24}{''.join(f'{gpus:7}' for gpus in SIZES)}  days lost  USD M")
    print_curve("measured", [measured[point] for point in curve])
    print_curve("healthy p4d, predicted", simulator.steps(curve, {}))
    print_curve("the same, prefetching", simulator.steps(curve, PREFETCHING))
    seen = {(gpus, batch): step for (gpus, batch), step in measured.items() if gpus <= 256 and batch in FITTED_BATCHES}
    fits = []
    for mechanism in MECHANISMS:
        value, rate_share, error = fit(simulator, mechanism, seen)
        settings = mechanism.settings(value, rate_share)
        fits.append((error, mechanism.name, settings))
        note = f"{value:.3g} {mechanism.unit}, {rate_share:.0%} of line rate; {error:.1%} RMS up to 256"
        print_curve(f"fit: {mechanism.name}", simulator.steps(curve, settings), note)
    print("The fits saw no point above 256 GPUs. A fit that matches does not show that its mechanism was the cause.")

    print_savings(simulator, "A healthy cluster", {})
    for _, name, settings in sorted(fits)[:2]:
        print_savings(simulator, f"If it was {name}", settings)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "build/gradwire"))
