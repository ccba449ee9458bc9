import ast
import json
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy
import pytest

import gradwire
from gradwire import _core


@pytest.mark.parametrize("name", ["collective", "training"])
def test_the_result_is_the_command_lines(name, request, command):
    scenario = request.getfixturevalue(name)
    result = gradwire.run(scenario)
    assert result == json.loads(command("run", "-", "--json", scenario=scenario).stdout)
    assert str(result).startswith(command("run", "-", scenario=scenario).stdout.rstrip())
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_only_a_scenario_with_no_layout_gets_one(training):
    assert gradwire.run(training)["training"]["fits"]
    training["training"]["micro_batch"] = 1
    assert gradwire.run(training)["training"]["layout"]["dp"] == training["training"]["gpus"]


def test_bad_input_has_the_command_lines_message(collective, command, tmp_path):
    collective["cluster"]["nodez"] = 4
    path = tmp_path / "scenario.json"
    path.write_text(json.dumps(collective))
    printed = command("run", path, status=2).stderr
    for scenario, prefix in [(path, "gradwire: "), (collective, f"gradwire: {path}: ")]:
        with pytest.raises(gradwire.InputError) as raised:
            gradwire.run(scenario)
        assert printed == f"{prefix}{raised.value}\n"
    assert type(pickle.loads(pickle.dumps(raised.value))) is gradwire.InputError
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize("scenario", [None, [], "", "missing.json", {"seed": float("nan")}, {"seed": object()}])
def test_what_is_no_scenario_is_bad_input(scenario):
    with pytest.raises(gradwire.InputError):
        gradwire.run(scenario)


def test_a_message_may_quote_bytes_that_are_not_text(tmp_path):
    (tmp_path / "latin.json").write_bytes(b'{"caf\xe9": 1}')
    with pytest.raises(gradwire.InputError, match="not valid JSON"):
        gradwire.run(tmp_path / "latin.json")


def test_numpy_values_and_paths_are_taken(collective, tmp_path):
    (tmp_path / "cluster.json").write_text('{"from": "oci-bm-gpu4.8"}')
    cluster = {"from": tmp_path / "cluster.json", "nodes": numpy.int64(2)}
    result = gradwire.run({"cluster": cluster, "collective": {"sizes": 2 ** numpy.array([10, 30])}})
    assert result["collective"] == gradwire.run(collective)["collective"]


def test_tables_and_plots_hold_the_results_figures(collective, training):
    result = gradwire.run(collective)
    expected = [[point["bytes"], point["busbw_GBps"]] for point in result["collective"]["points"]]
    assert result.table()[["bytes", "busbw_GBps"]].to_numpy().tolist() == expected
    axes = result.plot(label=r"$\5 or $6")
    axes.figure.canvas.draw()
    assert axes.lines[0].get_xydata().tolist() == expected

    result = gradwire.run(training)
    assert result.table()["cost_usd"].sum() == pytest.approx(result["training"]["cost_usd"])
    assert sum(bar.get_width() for bar in result.plot().patches) == pytest.approx(result["training"]["step_s"])

    job = {"nodes": 1, "collective": {"sizes": ["1MiB"]}}
    result = gradwire.run({"cluster": collective["cluster"], "jobs": [job, job]})
    assert [bar.get_width() for bar in result.plot().patches] == [job["slowdown"] for job in result["jobs"]]


@pytest.mark.parametrize("call", [gradwire.run, lambda scenario: gradwire.sweep(scenario, {"seed": range(4)})])
def test_another_thread_runs_meanwhile_and_ctrl_c_stops_the_work(call, endless):
    # A process in the background, as under CI, starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread can send the signal only if the GIL is free.
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        call(endless)
    spent = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - spent < 0.05


def test_ctrl_c_ends_the_command_without_a_traceback(endless, tmp_path):
    (tmp_path / "scenario.json").write_text(json.dumps(endless))
    arguments = ["sweep", "scenario.json", "--vary", "seed=1", "-o", "rows.csv"]
    with subprocess.Popen(
        [sys.executable, "-m", "gradwire", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "rows.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1] == b""
    assert process.returncode == -signal.SIGINT


def test_the_stub_names_what_the_module_has():
    stub = ast.parse(Path(gradwire.__file__).with_name("_core.pyi").read_text())
    declared = {node.name for node in ast.walk(stub) if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    offered = {name for name in dir(_core) + dir(_core.Sweep) if not name.startswith("_")}
    assert declared - {"__init__"} == offered - {"version"}
