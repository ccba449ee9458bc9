"""Simulates GPU training clusters: collectives, training steps, days and dollars."""

from gradwire import _core
from gradwire._commands import calibrate, compare, diagnose, explain, plan, run
from gradwire._core import InputError, SimulationError
from gradwire._results import Calibration, Comparison, Diagnosis, Explanation, Plan, Result
from gradwire._sweep import sweep

__all__ = [
    "Calibration",
    "Comparison",
    "Diagnosis",
    "Explanation",
    "InputError",
    "Plan",
    "Result",
    "SimulationError",
    "calibrate",
    "compare",
    "diagnose",
    "explain",
    "plan",
    "run",
    "sweep",
]
__version__: str = _core.version
