#!/usr/bin/env python3
"""Write the settings that `plan` prints for seeded jobs to files, and see whether `explain` finds the plan's step.

Usage: read_back.py GRADWIRE [PLANS]. `explain` gets the cluster and, by flag, only the keys that the plan lists as
gaps in its settings. It exits with 1 if any step differs.
"""

import json
import math
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from seeded_plans import Plan, answer, seeded_plans


def write_files(launch: Any, folder: Path) -> list[str]:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in launch["env"].items()]
    files = {"launch.sh": "\n".join([*lines, " \\\n  ".join([launch["command"], *launch["flags"]])]) + "\n"}
    if "config" in launch:
        files["ds_config.json"] = json.dumps(launch["config"])
    for name, text in files.items():
        (folder / name).write_text(text)
    return [str(folder / name) for name in files]


def flags_for_gaps(plan: Plan) -> list[str]:
    keys = [gap["key"] for gap in plan.option["launch"]["gaps"] if not gap["refused"]]
    if not keys:
        return []
    training = answer(plan.program, "run", "-", given=json.dumps(plan.option["scenario"]))["scenario"]["training"]
    flags = []
    for key in keys:
        section, _, name = key.rpartition(".")
        value = (training[section] if section else training).get(name)
        flags += ["--set", f"training.{key}={json.dumps(value)}"]
    return flags


def step_read_back(plan: Plan, told: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(plan.option["launch"], Path(folder))
        # No larger size, since only the step is wanted.
        size = ["--forecast-gpus", str(plan.option["gpus"])]
        return float(
            answer(plan.program, "explain", *files, *plan.cluster_flags(), *told, *size)["predicted"]["step_s"]
        )


def main(program: str, count: int) -> int:
    tallies: dict[str, Counter[str]] = {}
    for plan in seeded_plans(program, count):
        told = flags_for_gaps(plan)
        try:
            error = step_read_back(plan, told) / plan.option["step_s"] - 1
        except RuntimeError as refusal:
            print(refusal)
            error = math.inf
        verdict = "the same step once told the gaps" if told else "the same step"
        if abs(error) > 1e-9:
            verdict = "DIFFERENT"
            print(f"{error:+.3%}: plan {shlex.join(plan.flags)}\n  {json.dumps(plan.option['layout'])}", flush=True)
        tallies.setdefault(plan.option["launch"]["program"], Counter())[verdict] += 1
    for name, tally in tallies.items():
        print(f"{name}: " + "; ".join(f"{number} {verdict}" for verdict, number in sorted(tally.items())))
    return int(any("DIFFERENT" in tally for tally in tallies.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 120))
