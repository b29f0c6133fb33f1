"""Plots as PNG bytes, and the error curves."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from worldclone.evaluation.table import baselines

DOTS_PER_INCH = 160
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


def error_curves(results: dict[str, Any]) -> bytes:
    """The mean and the median error at each step, on one logarithmic scale."""
    steps = np.arange(results["protocol"]["horizon"]) + 1
    marker = "o" if len(steps) == 1 else None
    with plot(10, 3.4) as (figure, png):
        panels = figure.subplots(1, 2, sharey=True)
        for axes, key in zip(panels, ("per_step", "per_step_median"), strict=True):
            for index, clone in enumerate(results["clones"]):
                errors = clone["rollout_mse"][key]
                axes.plot(steps, errors, c=colour(index), lw=2, marker=marker, label=clone["name"])
            for (name, errors), dashes in zip(baselines(results).items(), DASHES, strict=False):
                axes.plot(steps, errors[key], c=GREY, ls=dashes, marker=marker, label=name)
            axes.set_xlabel("steps after the last true frame")
            axes.grid()
        panels[0].set(title="Mean over windows", ylabel="MSE")
        panels[1].set(title="Median over windows")
        _logarithmic(panels[0])
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return png.getvalue()


def survival_curves(results: dict[str, Any]) -> bytes:
    """The share of long rollouts that is known to be faithful still, at each step."""
    with plot(10, 2.7) as (figure, png):
        axes = figure.subplots()
        for index, clone in enumerate(results["clones"]):
            horizon = clone["faithful_horizon"]
            steps = np.arange(max(horizon["lengths"]) + 1)
            share = (np.array(horizon["steps"])[:, None] >= steps).mean(0)
            axes.step(steps, 100 * share, c=colour(index), lw=2, label=clone["name"])
        axes.axhline(50, c=GREY, ls=":", lw=1)
        axes.set(xlabel="steps after the last true frame", ylabel="% faithful", ylim=(-3, 103))
        axes.grid()
        figure.legend(loc="outside right center")
    return png.getvalue()


def _logarithmic(axes: Axes) -> None:
    """Errors span powers of ten, unless a world that never changes makes them all zero."""
    if axes.dataLim.ymax > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        low, high = np.log10(axes.get_ylim())
        axes.set_ylim(10 ** np.floor(low), 10 ** max(high, np.floor(low) + 1))
