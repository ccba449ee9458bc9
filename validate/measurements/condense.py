"""Turns the runs of `record sockets` into a file of cases, as `gradwire validate` reads them.

Beside each median time a case keeps the fastest and slowest repeat, and the channels in NCCL's log.
"""

import json
import sys
from pathlib import Path
from typing import Any

Document = dict[str, Any]

VARIABLES = (
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_SOCKET_NTHREADS",
    "NCCL_NSOCKS_PERTHREAD",
)


def common_to_all(run: Document) -> Document:
    cluster = json.loads(Path(__file__).with_name("loopback-cluster.json").read_text())
    del cluster["description"]
    return {
        "source_group": "loopback-sockets",
        "source": "our own measurement, by `record sockets`",
        "system": {"gpu": run["gpu"]["name"], **run["system"]},
        "assumed": [
            "nic_rate stands in for loopback",
            "cores is a rank's share of shared_cores, and at least 1",
        ],
        "scenario": {"cluster": cluster, "nccl": {"version": run["nccl"]["version"]}},
    }


def case_of(name: str, run: Document, op: str) -> Document:
    points = [point for point in run["collectives"] if point["op"] == op]
    shared_cores = int(name.rsplit("-", 1)[1].removesuffix("cores"))
    socket: Document = {"cores": max(1, shared_cores // run["ranks"])}
    if run["pacing_Gbps"]:
        socket["flow_rate"] = f"{run['pacing_Gbps'][0]}Gb/s"
    measured: Document = {key: [round(point[key]) for point in points] for key in ("time_us", "min_us", "max_us")}
    measured["channels"] = [point["channels"] for point in points]
    return {
        "id": f"{name}-{op}",
        "shared_cores": shared_cores,
        "scenario": {
            "cluster": {"nodes": run["ranks"], "socket": socket},
            "nccl": {"env": {variable: run["nccl"]["env"][variable] for variable in VARIABLES}},
            "collective": {"op": op, "sizes": [point["bytes"] for point in points]},
        },
        "measured": measured,
    }


def main() -> None:
    runs = {path.stem: json.loads(path.read_text()) for path in sorted(map(Path, sys.argv[1:]))}
    lines = [{"common": common_to_all(next(iter(runs.values())))}]
    for name, run in runs.items():
        if not run["complete"]:
            sys.exit(f"condense.py: {name} did not finish, or delivered wrong values")
        lines += [case_of(name, run, op) for op in dict.fromkeys(point["op"] for point in run["collectives"])]
    for line in lines:
        print(json.dumps(line, separators=(",", ":")))


if __name__ == "__main__":
    main()
