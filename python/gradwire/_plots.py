"""Matplotlib charts. Each draws on the axes that it is given, or on new ones, and returns them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes(ax: Axes | None) -> Axes:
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
    ax = axes(ax)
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
    return paired_bars(ax, names, {"": values}, quantity)


def paired_bars(ax: Axes | None, names: Iterable[str], series: Mapping[str, Iterable[float]], quantity: str) -> Axes:
    ax = axes(ax)
    labels = [_literal(name) for name in names]
    height = 0.8 / len(series)
    for index, (name, values) in enumerate(series.items()):
        places = [row - 0.4 + (index + 0.5) * height for row in range(len(labels))]
        ax.bar_label(ax.barh(places, list(values), height, label=name), fmt="%.3g", padding=3)
    ax.set_yticks(range(len(labels)), labels)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.1)
    ax.set_xlabel(_literal(quantity))
    if len(series) > 1:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series), frameon=False)
    return ax


def frontier(ax: Axes | None, options: list[dict[str, Any]]) -> Axes:
    ax = axes(ax)
    for cluster in dict.fromkeys(option["cluster"] for option in options):
        own = [option for option in options if option["cluster"] == cluster]
        ax.scatter([one["days"] for one in own], [one["cost_usd"] for one in own], label=_literal(cluster), zorder=3)
    best = sorted((one["days"], one["cost_usd"], one["gpus"]) for one in options if one["on_frontier"])
    ax.plot([point[0] for point in best], [point[1] for point in best], "k--", linewidth=1, label="frontier")
    for days, cost, gpus in best:
        ax.annotate(f"{gpus} GPUs", (days, cost), xytext=(5, 5), textcoords="offset points", fontsize=8)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Time (days)", ylabel="Cost (USD)")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
