"""Plots as PNG bytes, and the error curves."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from worldclone.data.episode import Floats
from worldclone.evaluation.table import baselines

DOTS_PER_INCH = 200
CHART_INCHES = (4.0, 3.2)
"""So narrow that its text is legible on a phone."""
LEGEND_CHARACTERS = 54
INK, GREY = "#1f2733", "#7b8594"
# Okabe and Ito's palette, which stays distinct under colour blindness.
PALETTE = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
DASHES = ("--", ":", "-.")
STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#c5cbd4",
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e9ecf1",
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # a folder's name may hold a dollar sign
    "xtick.color": GREY,
    "ytick.color": GREY,
}


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


@contextmanager
def plot(width: float, height: float) -> Iterator[tuple[Figure, BytesIO]]:
    """A figure of this size in inches, which the buffer holds as a PNG once the block ends."""
    png = BytesIO()
    with style.context(["default", STYLE]):
        figure = Figure((width, height), DOTS_PER_INCH, layout="constrained")
        yield figure, png
        figure.savefig(png, format="png")


def error_curves(results: dict[str, Any]) -> dict[str, bytes]:
    """The mean and the median error at each step, by their titles, on one logarithmic scale."""
    steps = np.arange(results["protocol"]["horizon"]) + 1
    marker, charts = "o" if len(steps) == 1 else None, {}
    titles = {"per_step": "Mean over windows", "per_step_median": "Median over windows"}
    clones, trivial = results["clones"], baselines(results)
    curves = [*(clone["rollout_mse"] for clone in clones), *trivial.values()]
    for key, title in titles.items():
        with plot(*CHART_INCHES) as (figure, png):
            axes = figure.subplots()
            for index, clone in enumerate(clones):
                errors = clone["rollout_mse"][key]
                axes.plot(steps, errors, c=colour(index), lw=2, marker=marker, label=clone["name"])
            for (name, errors), dashes in zip(trivial.items(), DASHES, strict=False):
                axes.plot(steps, errors[key], c=GREY, ls=dashes, marker=marker, label=name)
            axes.set(title=title, xlabel="steps after the last true frame", ylabel="MSE")
            _logarithmic(axes, np.array([curve[each] for curve in curves for each in titles]))
            _finish(figure, axes)
        charts[title] = png.getvalue()
    return charts


def survival_curves(results: dict[str, Any]) -> bytes:
    """The share of long rollouts that is known to be faithful still, at each step."""
    with plot(*CHART_INCHES) as (figure, png):
        axes = figure.subplots()
        for index, clone in enumerate(results["clones"]):
            horizon = clone["faithful_horizon"]
            steps = np.arange(max(horizon["lengths"]) + 1)
            share = (np.array(horizon["steps"])[:, None] >= steps).mean(0)
            axes.step(steps, 100 * share, c=colour(index), lw=2, label=clone["name"])
        axes.axhline(50, c=GREY, ls=":", lw=1)
        axes.set(xlabel="steps after the last true frame", ylabel="% faithful", ylim=(-3, 103))
        _finish(figure, axes)
    return png.getvalue()


def _finish(figure: Figure, axes: Axes) -> None:
    axes.grid()
    longest = max(map(len, axes.get_legend_handles_labels()[1]))
    figure.legend(loc="outside lower center", ncols=max(1, LEGEND_CHARACTERS // (longest + 7)))


def _logarithmic(axes: Axes, errors: Floats) -> None:
    """Errors span powers of ten, unless a world that never changes makes them all zero."""
    if errors.max() > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        low = 10 ** np.floor(np.log10(errors[errors > 0].min()))
        axes.set_ylim(low, max(1.3 * errors.max(), 10 * low))
