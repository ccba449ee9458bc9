import csv
import json
import multiprocessing
import os
import signal
import subprocess
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import gradwire

pytestmark = pytest.mark.filterwarnings("ignore:.* points failed")

SCENARIO = {
    "cluster": {
        "node": {"gpu": "a100-sxm-40gb", "gpus": 2, "nics": 2},
        "fabric": {"nodes_per_leaf": 2, "routing": "ecmp"},
    },
    "collective": {"sizes": ["64MiB"]},
}
# 1,000 points, of which the 200 on no nodes fail.
GRID = {
    "seed": range(50),
    "cluster.nodes": [0, 2, 4, 6, 8],
    "collective.op": ["all_reduce", "alltoall", "reduce", "broadcast"],
}
FLAGS = [f"--vary={key}={','.join(map(str, values))}" for key, values in GRID.items()]


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    path = tmp_path_factory.mktemp("serial") / "rows.csv"
    return gradwire.sweep(SCENARIO, GRID, threads=1, out=path), path.read_bytes()


class Counting(ThreadPoolExecutor):
    submitted = 0

    def submit(self, *arguments):
        self.submitted += 1
        return super().submit(*arguments)


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def test_rows_are_single_runs_or_errors(serial):
    rows = serial[0]
    assert len(rows) == 1000
    assert rows["error"].notna().equals(rows["cluster.nodes"] == 0)
    last = {
        "seed": 49,
        "cluster": SCENARIO["cluster"] | {"nodes": 8},
        "collective": {"sizes": ["64MiB"], "op": "broadcast"},
    }
    assert rows["time_us"].iloc[-1] == gradwire.run(last)["collective"]["points"][0]["time_us"]
    # Were the seed without effect, rows could change places unnoticed.
    assert rows.query("`cluster.nodes` == 8 and `collective.op` == 'alltoall'")["time_us"].nunique() > 1


def test_threads_and_processes_give_the_serial_rows(serial, tmp_path):
    assert_frame_equal(gradwire.sweep(SCENARIO, GRID, threads=4, out=tmp_path / "a.jsonl"), serial[0], check_exact=True)
    for executor in ThreadPoolExecutor(4), ProcessPoolExecutor(2, multiprocessing.get_context("spawn")):
        with executor:
            assert_frame_equal(gradwire.sweep(SCENARIO, GRID, executor=executor), serial[0], check_exact=True)


def test_dask_gives_the_serial_rows_though_a_worker_is_killed(serial, tmp_path):
    path = tmp_path / "rows.csv"
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, ThreadPoolExecutor(1) as background:
        victim = min(client.run(os.getpid).values())
        sweeping = background.submit(gradwire.sweep, SCENARIO, GRID, executor=client, out=path)
        while lines_in(path) < 200 and not sweeping.done():
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        assert lines_in(path) < 1000
        assert_frame_equal(sweeping.result(timeout=300), serial[0], check_exact=True)
    assert path.read_bytes() == serial[1]


def test_a_killed_command_goes_on_with_nothing_lost_or_repeated(serial, program, command, tmp_path):
    path = tmp_path / "rows.csv"
    (tmp_path / "scenario.json").write_text(json.dumps(SCENARIO))
    arguments = ["sweep", "scenario.json", *FLAGS, "-o", path, "--threads", "1"]
    with subprocess.Popen([program, *arguments], cwd=tmp_path) as process:
        while lines_in(path) < 20 and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    saved = lines_in(path) - 1
    assert 0 < saved < 1000
    assert f"1000 points, {saved} of them from an earlier run" in command(*arguments).stdout
    assert path.read_bytes() == serial[1]


def test_python_resumes_too(serial, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_bytes(serial[1][: len(serial[1]) * 9 // 10])
    missing = 1001 - lines_in(path)
    with Counting(2) as executor:
        assert_frame_equal(gradwire.sweep(SCENARIO, GRID, executor=executor, out=path), serial[0], check_exact=True)
    assert executor.submitted == missing


def test_a_point_that_its_worker_lost_is_a_row_and_is_tried_again(collective, tmp_path):
    class Failing(ThreadPoolExecutor):
        def submit(self, *_):
            future = Future()
            future.set_exception(OSError("the node was reclaimed"))
            return future

    arguments = {"scenario": collective, "grid": {"seed": [1]}, "out": tmp_path / "rows.jsonl"}
    with pytest.warns(UserWarning, match="1 of 1 points failed"):
        assert "reclaimed" in gradwire.sweep(**arguments, executor=Failing())["error"].item()
    assert gradwire.sweep(**arguments)["error"].isna().all()


def test_training_points_get_their_own_layouts_and_any_column(training, capsys):
    with pytest.warns(UserWarning, match='no result has "training.dayz"'):
        columns = ["training.communication.days", "training.dayz"]
        rows = gradwire.sweep(training, {"training.gpus": [8, 16]}, columns=columns, progress=True)
    assert "2/2" in capsys.readouterr().err
    assert (rows["dp"] * rows["tp"] * rows["pp"] * rows["cp"]).tolist() == [8, 16]
    alone = gradwire.run(training)["training"]
    assert rows.loc[1, ["cost_usd", columns[0]]].tolist() == [alone["cost_usd"], alone["communication"]["days"]]


def test_text_stays_text_in_csv(collective, tmp_path):
    notes = ['=HYPERLINK("x","y")', "@SUM(1)", 'a, "b"']
    rows = gradwire.sweep(collective, {"cluster.description": notes}, out=tmp_path / "rows.csv")
    assert rows["cluster.description"].unique().tolist() == notes
    with open(tmp_path / "rows.csv", newline="") as file:
        cells = [row["cluster.description"] for row in csv.DictReader(file)]
    assert cells[::2] == ["'" + notes[0], "'" + notes[1], notes[2]]


@pytest.mark.parametrize("grid", [{}, {"seed": []}, {"seed": 3}, {"seed": "abc"}, {"seed": [1, 1]}])
def test_a_bad_grid_is_bad_input(grid, collective):
    with pytest.raises(gradwire.InputError):
        gradwire.sweep(collective, grid)
