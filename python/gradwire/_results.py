"""Results: dicts with the keys of `--json`, which also print, tabulate and draw themselves."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, TypeVar

from gradwire import _plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_D = TypeVar("_D", bound="_Document")


def _frame(records: list[dict[str, Any]]) -> DataFrame:
    # pandas takes longer to import than most scenarios take to run.
    import pandas

    return pandas.json_normalize(records)


def _without(record: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


class _Document(dict[str, Any]):
    # What the command line prints. A document that was made from a plain dict has none.
    _text: str | None = None

    @classmethod
    def _from_core(cls: type[_D], answer: str) -> _D:
        parts = json.loads(answer)
        document = cls(parts["document"])
        document._text = parts["text"]
        return document

    def __str__(self) -> str:
        if self._text is None:
            return json.dumps(self, indent=2)
        warnings = "".join(f"warning: {warning}\n" for warning in self.get("warnings", []))
        return (self._text + warnings).rstrip()

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))


class Result(_Document):
    """What `run` returns. `print` shows it as the command line does."""

    def table(self) -> DataFrame:
        """A row for each size of a collective, for each part of a training step, or for each job."""
        if "collective" in self:
            return _frame(self["collective"]["points"])
        if "jobs" in self:
            return _frame(self["jobs"])[["name", "alone_s", "shared_s", "slowdown"]]
        training = self.get("training") or self["trace"]
        parts = _frame([{"part": part, "step_s": time} for part, time in training["breakdown_s"].items()])
        parts["share"] = parts["step_s"] / training["step_s"]
        for total in ("days", "cost_usd"):
            if total in training:
                parts[total] = parts["share"] * training[total]
        return parts

    def plot(self, ax: Axes | None = None, *, label: str | None = None) -> Axes:
        """Draws the table. Pass the axes that one collective returns to the next, with labels, to overlay them."""
        table = self.table()
        if "collective" in self:
            return _plots.bandwidth(ax, table["bytes"], table["busbw_GBps"], label)
        if "jobs" in self:
            return _plots.bars(ax, table["name"], table["slowdown"], "Time with the other jobs, over time alone")
        parts = table[table["step_s"] > 0]
        return _plots.bars(ax, parts["part"].str.replace("_", " "), parts["step_s"], "Time in a step (s)")


class Comparison(_Document):
    """What `compare` returns."""

    def table(self) -> DataFrame:
        """A row for each variant. Training figures are on the common layout, and again under `own_layout.`."""
        return _frame([_without(variant, "scenario", "points", "changes") for variant in self["variants"]])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Bandwidth against size for a collective of several sizes, and otherwise each variant's speed-up."""
        variants = self["variants"]
        if len(variants[0].get("points", [])) > 1:
            ax = _plots.axes(ax)
            for variant in variants:
                points = _frame(variant["points"])
                _plots.bandwidth(ax, points["bytes"], points["busbw_GBps"], variant["name"])
            return ax
        names = [variant["name"] for variant in variants]
        speedups = [variant["speedup"] for variant in variants]
        quantity = f"Speed over that of {self['baseline']} (times)"
        if self["workload"] != "training":
            return _plots.bars(ax, names, speedups, quantity)
        own = [variant["own_layout"]["speedup"] for variant in variants]
        return _plots.paired_bars(ax, names, {"common layout": speedups, "own best layout": own}, quantity)


class Plan(_Document):
    """What `plan` returns."""

    def table(self) -> DataFrame:
        """A row for each option, best first, with its layout's keys as columns."""
        nested = ("layout", "launch", "scenario", "warnings")
        return _frame([_without(option, *nested) | option["layout"] for option in self["options"]])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Cost against time, with the frontier. Without tokens or prices, the throughput of each option."""
        options = self["options"]
        priced = [option for option in options if "cost_usd" in option]
        if priced:
            return _plots.frontier(ax, priced)
        names = [f"{rank}. {option['cluster']}, {option['gpus']} GPUs" for rank, option in enumerate(options, 1)]
        return _plots.bars(ax, names, [option["tokens_per_s"] for option in options], "Throughput (tokens/s)")


class Calibration(_Document):
    """What `calibrate` returns."""

    def table(self) -> DataFrame:
        """A row for each constant that was fitted."""
        return _frame(self["fitted"]).reindex(columns=["name", "before", "value", "range", "unit"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The median error on each measured run, before and after the fit."""
        inputs = self["inputs"]
        errors = {when: [one[f"median_error_{when}"] for one in inputs] for when in ("before", "after")}
        return _plots.paired_bars(ax, [one["log"] for one in inputs], errors, "Median error on the fitted runs (%)")


class Diagnosis(_Document):
    """What `diagnose` returns."""

    def table(self) -> DataFrame:
        """A row for each cause, the likeliest first."""
        return _frame([_without(cause, "changes") for cause in self["causes"]])


class Explanation(_Document):
    """What `explain` returns."""

    def table(self) -> DataFrame:
        """A row for each change, the most saving first."""
        return _frame(self["changes"])
