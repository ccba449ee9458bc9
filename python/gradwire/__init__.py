"""Simulates GPU training clusters: collectives, training steps, days and dollars."""

from gradwire import _core
from gradwire._commands import calibrate, compare, plan, run
from gradwire._core import InputError, SimulationError
from gradwire._results import Calibration, Comparison, Plan, Result
from gradwire._sweep import sweep

__all__ = [
    "Calibration",
    "Comparison",
    "InputError",
    "Plan",
    "Result",
    "SimulationError",
    "calibrate",
    "compare",
    "plan",
    "run",
    "sweep",
]
__version__: str = _core.version
