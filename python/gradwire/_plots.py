"""Matplotlib charts. Each draws on the axes that it is given, or on new ones, and returns them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _literal(text: str) -> str:
    """Matplotlib would read what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def _size_text(size: float, _position: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} TiB"


def bandwidth(ax: Axes | None, sizes: Iterable[float], rates: Iterable[float], label: str | None) -> Axes:
    ax = _axes(ax)
    points = sorted(zip(sizes, rates, strict=True))
    ax.plot(*zip(*points, strict=True), marker="o", markersize=3, label=label and _literal(label))
    ax.set_xscale("log", base=2, nonpositive="mask")
    ax.xaxis.set_major_formatter(_size_text)
    ax.set(xlabel="Message size", ylabel="Bus bandwidth (GB/s)")
    ax.grid(alpha=0.3)
    if label:
        ax.legend()
    return ax


def bars(ax: Axes | None, names: Iterable[str], values: Iterable[float], quantity: str) -> Axes:
    ax = _axes(ax)
    labels = [_literal(name) for name in names]
    ax.bar_label(ax.barh(range(len(labels)), list(values), tick_label=labels), fmt="%.3g", padding=3)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.1)
    ax.set_xlabel(quantity)
    return ax
