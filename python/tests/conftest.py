import json
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import gradwire

matplotlib.use("Agg")


@pytest.fixture
def program():
    return str(Path(sys.executable).with_name("gradwire"))


@pytest.fixture
def command(program, tmp_path):
    """Runs the installed command in the test's own folder, with a scenario on standard input."""

    def run(*arguments, scenario=None, status=0):
        done = subprocess.run(
            [program, *map(str, arguments)], input=json.dumps(scenario), capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def collective():
    return {"cluster": {"from": "oci-bm-gpu4.8", "nodes": 2}, "collective": {"sizes": [1024, "1GiB"]}}


@pytest.fixture
def small(tmp_path):
    """A collective that is quick enough to fit and diagnose. Its cluster is also in cluster.json."""
    cluster = {
        "node": {"gpu": "a100-sxm-40gb", "gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
        "transport": "roce",
        "nodes": 4,
    }
    (tmp_path / "cluster.json").write_text(json.dumps(cluster))
    return {"cluster": cluster, "collective": {"sizes": [4**power for power in range(5, 17)]}}


@pytest.fixture
def training():
    return {"cluster": {"from": "aws-p5"}, "training": {"model": "llama3-8b", "gpus": 16, "tokens": "10B"}}


@pytest.fixture
def endless():
    """A scenario that runs for far longer than any test waits."""
    return {
        "engine": "chunk",
        "cluster": {"from": "dgx-h100", "nodes": 8},
        "collective": {"sizes": [2**32 + step for step in range(2000)]},
    }


@pytest.fixture
def write_log(tmp_path):
    """Writes what nccl-tests would print for a collective scenario, if the simulator were exact."""

    def write(scenario, name="all_reduce.log"):
        lines = ["#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong"]
        for point in gradwire.run(scenario)["collective"]["points"]:
            timing = "{time_us:.2f} {algbw_GBps:.2f} {busbw_GBps:.2f} 0".format(**point)
            lines.append(f"{point['bytes']} {point['count']} float sum -1 {timing} {timing}")
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write
