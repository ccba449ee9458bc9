"""Simulates GPU training clusters: collectives, training steps, days and dollars."""

from gradwire import _core
from gradwire._commands import run
from gradwire._core import InputError, SimulationError
from gradwire._results import Result
from gradwire._sweep import sweep

__all__ = ["InputError", "Result", "SimulationError", "run", "sweep"]
__version__: str = _core.version
