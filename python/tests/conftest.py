import json
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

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
