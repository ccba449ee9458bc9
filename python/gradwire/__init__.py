"""Simulates GPU training clusters: collectives, training steps, days and dollars."""

from gradwire import _core
from gradwire._commands import plan, run
from gradwire._core import InputError, SimulationError
from gradwire._results import Plan, Result
from gradwire._sweep import sweep

__all__ = ["InputError", "Plan", "Result", "SimulationError", "plan", "run", "sweep"]
__version__: str = _core.version
