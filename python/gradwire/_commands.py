"""The commands, as functions."""

import json

from gradwire import _core
from gradwire._inputs import Path, Scenario, path_text, scenario_json
from gradwire._results import Result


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
    with scenario_json(scenario) as text:
        return Result(json.loads(_core.run(text, links, timeline, explain, path_text(report))))
