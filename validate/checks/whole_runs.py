#!/usr/bin/env python3
"""Set the GPU-hours of the finished runs in whole_runs.json beside gradwire's budgets for them, as a Markdown table.

Usage: whole_runs.py GRADWIRE
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def row_of(program: str, run: dict[str, Any]) -> str:
    scenario = json.dumps({"cluster": run["cluster"], "training": run["training"]})
    done = subprocess.run([program, "run", "-", "--json"], input=scenario, capture_output=True, text=True, check=True)
    training = json.loads(done.stdout)["training"]
    gpus = run["training"]["gpus"]
    elapsed = run["gpu_hours"] / gpus / 24
    budget = training["budget"]
    low, high = budget["days_range"]
    cells = [run["name"], f"{gpus:,}", f"{elapsed:.1f}", f"{training['days']:.1f}"]
    cells += [f"{budget['days']:.1f} ({low:.1f} to {high:.1f})", "yes" if low <= elapsed <= high else "no"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Run | GPUs | Days it took | Steady days | Budget | In the range |\n|---|---|---|---|---|---|")
    for one in json.loads(Path(__file__).with_suffix(".json").read_text()):
        print(row_of(sys.argv[1], one))
