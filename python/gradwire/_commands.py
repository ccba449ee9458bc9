"""The commands, as functions."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from gradwire import _core
from gradwire._inputs import Path, Scenario, path_text, scenario_value, to_json
from gradwire._progress import progress_bar
from gradwire._results import Calibration, Comparison, Diagnosis, Explanation, Plan, Result


def _study(name: str, request: Mapping[str, object], report: Path | None, progress: bool | None) -> str:
    given = {key: value for key, value in request.items() if value is not None}
    with progress_bar(name, progress) as on_progress:
        return _core.run_study(name, to_json(given), path_text(report), on_progress)


def run(
    scenario: Scenario,
    *,
    links: bool = False,
    timeline: bool = False,
    explain: bool = False,
    report: Path | None = None,
) -> Result:
    """Simulates a scenario, given as a mapping or a file's path, and returns what `gradwire run --json` prints.

    Args:
        links: Add `links`, the bytes and utilisation of each link that carried anything.
        timeline: Add `training.timeline`, a trace that Perfetto opens once it is saved as JSON.
        explain: Add to each size of a collective the `alternatives` that NCCL did not choose.
        report: Also write the answer, with charts, to this HTML file.

    Raises:
        InputError: The scenario is wrong.
        SimulationError: The simulation could not finish.
    """
    text = to_json(scenario_value(scenario))
    try:
        return Result._from_core(_core.run(text, links, timeline, explain, path_text(report)))
    except _core.InputError as error:
        if isinstance(scenario, str | os.PathLike):
            raise _core.InputError(f"{os.fspath(scenario)}: {error}") from None
        raise


def compare(
    scenario: Scenario,
    variants: str | Iterable[str | Mapping[str, Any]] | Mapping[str, Mapping[str, Any]],
    *,
    seeds: int | None = None,
    spreads: Iterable[float] | None = None,
    simulations: int | None = None,
    report: Path | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Runs a scenario on several variants, and returns what `gradwire compare --json` prints.

    Args:
        variants: The first is the baseline. Each is written as for `--variants`, such as "roce", or is a mapping of
            dotted keys to values with a "name". A mapping of names to such changes does too.
        seeds: How many seeds to try.
        spreads: Values of `cluster.socket.flow_spread` to try.
        simulations: The most layouts to try for a variant.
    """
    if isinstance(variants, Mapping) and all(isinstance(changes, Mapping) for changes in variants.values()):
        variants = [{"name": name, **changes} for name, changes in variants.items()]
    request = {
        "scenario": scenario_value(scenario),
        "variants": variants,
        "seeds": seeds,
        "spreads": spreads,
        "simulations": simulations,
    }
    return Comparison._from_core(_study("compare", request, report, progress))


def plan(
    scenario: Scenario,
    *,
    clusters: Iterable[Path | Mapping[str, Any]] | None = None,
    gpus: int | Iterable[int] | None = None,
    deadline: str | None = None,
    budget: float | str | None = None,
    objective: Literal["dollars", "days"] | None = None,
    top: int | None = None,
    simulations: int | None = None,
    report: Path | None = None,
    progress: bool | None = None,
) -> Plan:
    """Finds the cheapest or fastest way to run a training scenario, and returns what `gradwire plan --json` prints.

    Args:
        scenario: The layout keys that it gives are kept, and the others are searched.
        clusters: Presets, cluster files or cluster objects to choose among.
        gpus: Sizes to choose among.
        deadline: The longest the run may take, such as "30 days".
        budget: The most it may cost, in US dollars.
        objective: What to rank by. The default is dollars, unless there is no price or only a budget.
        top: Layouts to list for each cluster and size.
        simulations: The most to run for each cluster and size.
    """
    request = {
        "scenario": scenario_value(scenario),
        "clusters": clusters,
        "gpus": gpus,
        "deadline": deadline,
        "budget": budget,
        "objective": objective,
        "top": top,
        "simulations": simulations,
    }
    return Plan._from_core(_study("plan", request, report, progress))


def calibrate(
    cluster: Path | Mapping[str, Any],
    logs: Path | Iterable[Path],
    *,
    nccl: Mapping[str, Any] | None = None,
    op: str | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    progress: bool | None = None,
) -> Calibration:
    """Fits a cluster to measurements, and returns what `gradwire calibrate --json` prints.

    The result's "cluster" is the fitted one. Put it in a scenario, or save it as JSON for a cluster file.

    Args:
        cluster: A preset, a cluster file or a cluster object.
        logs: Output of nccl-tests or gradwire-probe, or files of cases.
        nccl: A scenario's `nccl` object, which overrides what the logs say.
        op: The collective, where a log does not tell. `nodes` and `gpus_per_node` serve likewise.
    """
    request = {"cluster": cluster, "logs": logs, "nccl": nccl, "op": op, "nodes": nodes, "gpus_per_node": gpus_per_node}
    return Calibration._from_core(_study("calibrate", request, None, progress))


def diagnose(
    cluster: Path | Mapping[str, Any],
    logs: Path | Iterable[Path],
    *,
    tolerance: float | None = None,
    nccl: Mapping[str, Any] | None = None,
    op: str | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    report: Path | None = None,
    progress: bool | None = None,
) -> Diagnosis:
    """Says whether a cluster is healthy, and if not, why. It returns what `gradwire diagnose --json` prints.

    Args:
        tolerance: The percentage by which large sizes may be slower than expected. The others are as for `calibrate`.
    """
    request = {"cluster": cluster, "logs": logs, "nccl": nccl, "op": op, "nodes": nodes, "gpus_per_node": gpus_per_node}
    return Diagnosis._from_core(_study("diagnose", request | {"tolerance": tolerance}, report, progress))


def explain(
    files: Path | Iterable[Path],
    *,
    cluster: Path | Mapping[str, Any] | None = None,
    gpus: int | None = None,
    model: Path | Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
    variables: Mapping[str, object] | None = None,
    forecast_gpus: int | None = None,
    progress: bool | None = None,
) -> Explanation:
    """Reads a running job's files, and returns what `gradwire explain --json` prints.

    The result's "scenario" can go to `run`, `compare` or `plan`.

    Args:
        files: Its script, configuration and log; also output of nccl-tests, or a profiler's trace.
        cluster: A preset, a cluster file or a cluster object.
        gpus: Their number, where the files do not tell. `model` serves likewise.
        training: Other keys of a scenario's `training`, which override the files.
        variables: The environment of the script, which is never run. "1" is its first argument.
        forecast_gpus: The other size to forecast. The default is four times the job's.
    """
    given = {key: value for key, value in {"gpus": gpus, "model": model}.items() if value is not None}
    scenario: dict[str, object] = {"training": {**(training or {}), **given}}
    if cluster is not None:
        scenario["cluster"] = cluster
    request = {
        "files": files,
        "scenario": scenario,
        "variables": [f"{name}={value}" for name, value in (variables or {}).items()],
        "forecast_gpus": forecast_gpus,
    }
    return Explanation._from_core(_study("explain", request, None, progress))
