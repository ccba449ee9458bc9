"""The commands, as functions."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from gradwire import _core
from gradwire._inputs import Path, Scenario, path_text, scenario_value, to_json
from gradwire._progress import progress_bar
from gradwire._results import Plan, Result


def _study(name: str, request: Mapping[str, object], report: Path | None, progress: bool | None) -> Any:
    given = {key: value for key, value in request.items() if value is not None}
    with progress_bar(name, progress) as on_progress:
        return json.loads(_core.run_study(name, to_json(given), path_text(report), on_progress))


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
        return Result(json.loads(_core.run(text, links, timeline, explain, path_text(report))))
    except _core.InputError as error:
        if isinstance(scenario, str | os.PathLike):
            raise _core.InputError(f"{os.fspath(scenario)}: {error}") from None
        raise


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
    return Plan(_study("plan", request, report, progress))
