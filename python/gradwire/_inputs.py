"""From Python's values to the JSON text that the simulator reads."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from gradwire import _core

Path = str | os.PathLike[str]
Scenario = Mapping[str, Any] | Path


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's and pandas' arrays and numbers.
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, set | frozenset | bytes):
        return list(value)
    raise TypeError(f"{value!r} is a {type(value).__name__}")


def to_json(value: object) -> str:
    try:
        return json.dumps(value, default=_plain, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise _core.InputError(f"{error}; use only dicts, lists, strings, booleans and finite numbers") from None


def path_text(path: Path | None) -> str:
    """The simulator takes an empty path for none."""
    if path is None:
        return ""
    if not os.fspath(path):
        raise _core.InputError("the path is empty; name a file")
    return os.fspath(path)


def scenario_value(scenario: Scenario) -> object:
    """The scenario itself, or what its file holds."""
    if isinstance(scenario, str | os.PathLike):
        return json.loads(_core.read_scenario(path_text(scenario)))
    return scenario
