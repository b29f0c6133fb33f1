"""The report's pictures, from whatever is finished."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from worldclone.apps.reproduce.experiments import LATENT_SIZES, VARIANTS, Contender
from worldclone.apps.reproduce.findings import Findings
from worldclone.apps.reproduce.long import FILM
from worldclone.evaluation.figures import GREY, INK, colour, plot

METHOD_COLOURS = {"vae": colour(0), "grwm": colour(1), "survey": colour(2), "oracle": INK}
DYNAMICS_DASHES = {"df": "-", "sd": "--", "vd": "-.", "motion": ":"}
SIZE_COLOURS = {f"latent-{size}": colour(index) for index, size in enumerate(LATENT_SIZES)}
WIDTH_INCHES, HEIGHT_INCHES = 10, 3.2


def error_curves(findings: Findings, contenders: Sequence[Contender]) -> bytes:
    """Figures 1, 3, 8 and 9: a panel for each world. A band spans the seeds."""
    worlds = list(dict.fromkeys(contender.world for contender in contenders))
    steps = np.arange(findings.setup.budget.horizon) + 1
    with plot(WIDTH_INCHES, HEIGHT_INCHES) as (figure, png):
        for axes, world in zip(
            figure.subplots(1, len(worlds), squeeze=False)[0], worlds, strict=True
        ):
            for contender in (c for c in contenders if c.world == world):
                runs = findings.runs(contender, "rollouts").values()
                _line(axes, contender, steps, [r["per_step"] for r in runs if "per_step" in r])
            if mean_frame := findings.reference(world, "mean-frame"):
                axes.plot(steps, mean_frame["per_step"], c=GREY, lw=1, label="mean frame")
            axes.set(title=f"{world}: {findings.setup.world(world)}", xlabel="step", ylim=(0, None))
        figure.axes[0].set_ylabel("MSE")
        _finish(figure)
    return png.getvalue()


def long_curves(
    findings: Findings, contenders: Sequence[Contender], truth: dict[str, Any]
) -> bytes:
    """For one world: the error over the whole rollout, and the places of each stretch."""
    steps, places = truth["curve"]["steps"], np.mean(truth["places"], 0)
    ends = np.linspace(0, steps[-1], len(places) + 1)[1:]
    with plot(WIDTH_INCHES, HEIGHT_INCHES) as (figure, png):
        left, right = figure.subplots(1, 2)
        for contender in contenders:
            runs = [run for run in findings.runs(contender, "long").values() if "curve" in run]
            _line(left, contender, steps, [run["curve"]["errors"] for run in runs])
            _line(right, contender, ends, [np.mean(run["places"], 0) for run in runs])
        right.plot(ends, places, c=GREY, lw=5, alpha=0.4, label="truth")
        left.set(title="MSE", xscale="log", xlabel="step", ylim=(0, None))
        left.xaxis.set_major_formatter("{x:g}")
        right.set(title=f"Places in the last {ends[0]:,.0f} steps", xlabel="step", ylim=(0, None))
        _finish(figure)
    return png.getvalue()


def film_row(findings: Findings, stage_name: str, walk: int, steps: list[int]) -> list[bytes]:
    """One walk's frames at these steps."""
    with np.load(findings.setup.path(stage_name) / FILM) as film:
        frames = [film[str(step)][walk] for step in steps]
    return [webp(Image.fromarray(frame), lossless=True) for frame in frames]


def webp(picture: Image.Image, lossless: bool = False) -> bytes:
    file = BytesIO()
    picture.save(file, "webp", lossless=lossless, quality=90)
    return file.getvalue()


def _line(axes: Axes, contender: Contender, x: Any, seeds: list[Any]) -> None:
    if not seeds:
        return
    shade, dashes = METHOD_COLOURS[contender.method], DYNAMICS_DASHES[contender.dynamics]
    if contender.variant in SIZE_COLOURS:
        shade, dashes = SIZE_COLOURS[contender.variant], "--" if contender.method == "vae" else "-"
    elif contender.variant:
        shade = colour(2 + list(VARIANTS).index(contender.variant) % 3)
    axes.plot(x, np.mean(seeds, 0), c=shade, ls=dashes, lw=1.7, label=contender.label)
    axes.fill_between(x, np.min(seeds, 0), np.max(seeds, 0), color=shade, alpha=0.15, lw=0)


def _finish(figure: Any) -> None:
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        axes.grid()
        handles |= {line.get_label(): line for line in axes.get_lines()}
    figure.legend(handles.values(), handles, loc="outside right center")
