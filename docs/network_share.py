#!/usr/bin/env python3
"""Count the timed core training runs, and say how much of their steps the network costs.

Usage: network_share.py GRADWIRE
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

CASES = Path(__file__).resolve().parent.parent / "validate/reference/training.jsonl"


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    whole = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        whole[key] = merged(base[key], value) if is_nested else value
    return whole


def timed_core_cases() -> list[dict[str, Any]]:
    cases = []
    common: dict[str, Any] = {}
    for line in map(json.loads, CASES.read_text(encoding="utf-8").splitlines()):
        if "common" in line:
            common = line["common"]
        else:
            cases.append(merged(common, line))
    return [case for case in cases if case.get("grade", "core") == "core" and "step_s" in case["measured"]]


def network_share(program: str, scenario: dict[str, Any]) -> float:
    printed = subprocess.check_output([program, "run", "-", "--json"], input=json.dumps(scenario), text=True)
    training = json.loads(printed)["training"]
    return float(training["communication"]["step_s"] / training["step_s"])


def main() -> None:
    cases = timed_core_cases()
    median = statistics.median(network_share(sys.argv[1], case["scenario"]) for case in cases)
    print(f"{len(cases)} timed runs from {len({case['source_group'] for case in cases})} sources")
    print(f"An infinitely fast network would save {median:.1%} of the median one's step")


if __name__ == "__main__":
    main()
