"""The world from above: latent clusters, and the map that a pose method discovered."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.image import AxesImage
from matplotlib.ticker import LogFormatter
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.evaluation.figures import plot
from worldclone.evaluation.probe import CLUSTERS
from worldclone.scoring.heldout import HeldOut
from worldclone.simulation.alignment import Points, Similarity, as_points

SIDE_INCHES = 3.3
WALL, PATH = "#d3d8e0", "#0072b2"
PATH_POINTS = 6000
MARGIN_SHARE = 0.05


def cluster_map(held: HeldOut, poses: Floats, labels: NDArray[np.integer]) -> bytes:
    """The paper's Figure 7: frames at their true positions, coloured by latent cluster."""
    # Shuffled, so that later episodes do not paint over earlier ones.
    order = np.random.default_rng(0).permutation(len(labels))
    with plot(SIDE_INCHES, SIDE_INCHES) as (figure, png):
        axes = figure.subplots()
        corners = _true_walls(axes, held)
        x, y = poses[order, :2].T
        axes.scatter(x, y, 6, labels[order], cmap="tab20", vmin=0, vmax=CLUSTERS - 1, lw=0)
        _frame(axes, np.concatenate([corners, as_points(poses)]))
    return png.getvalue()


def discovered_maps(chart: Any, held: HeldOut, alignment: Similarity | None) -> dict[str, bytes]:
    """Pictures by caption: the true map if `alignment` leads there, the found one, its coverage."""
    move = alignment or Similarity()
    rows, columns = np.nonzero(chart.free | (chart.visits > 0))
    seen = move(complex(*chart.origin) + chart.cell * (columns + 0.5 + 1j * (rows + 0.5)))
    pictures = {}
    if alignment:
        with plot(SIDE_INCHES, SIDE_INCHES) as (figure, png):
            axes = figure.subplots()
            walks = np.concatenate(
                [np.append(as_points(held.poses(e)), np.nan) for e in held.overview]
            )
            seen = np.concatenate([seen, _true_walls(axes, held), walks[~np.isnan(walks)]])
            _paths(axes, walks)
            _frame(axes, seen)
        pictures["The true map, with held-out paths"] = png.getvalue()

    with plot(SIDE_INCHES, SIDE_INCHES) as (figure, png):
        axes = figure.subplots(subplot_kw={"facecolor": WALL})
        _grid(axes, chart.free, chart.origin, chart.cell, move, **_two_colours(WALL, "white"))
        _paths(axes, move(as_points(chart.paths)))
        _frame(axes, seen)
    pictures["Where the clone lets the walker stand, with training paths"] = png.getvalue()

    with plot(SIDE_INCHES, SIDE_INCHES) as (figure, png):
        axes = figure.subplots(subplot_kw={"facecolor": WALL})
        _grid(axes, chart.free, chart.origin, chart.cell, move, **_two_colours(WALL, "white"))
        scale = LogNorm(1, max(2, chart.visits.max()))
        visits = np.ma.masked_equal(chart.visits, 0)
        image = _grid(axes, visits, chart.origin, chart.cell, move, cmap="viridis", norm=scale)
        # Inside the picture, so that all three maps have one scale.
        bar = axes.inset_axes((0.3, 0.008, 0.4, 0.012))
        figure.colorbar(image, bar, location="top", format=LogFormatter())
        bar.tick_params(which="both", labelsize=6, length=1.5, pad=0.5)
        _frame(axes, seen)
    pictures["Coverage: training frames in each cell"] = png.getvalue()
    return pictures


def _true_walls(axes: Axes, held: HeldOut) -> Points:
    """Draw the floor plan that `record` noted, if any. Returns its corners."""
    plan = held.recording.source.get("plan")
    if not plan:
        return np.empty(0, complex)
    axes.set_facecolor(WALL)
    walls = np.array([[char == "#" for char in row] for row in reversed(plan["rows"])])
    _grid(axes, walls, plan["origin"], plan["cell"], Similarity(), **_two_colours("white", WALL))
    return complex(*plan["origin"]) + plan["cell"] * np.array([0, complex(*walls.shape[::-1])])


def _grid(
    axes: Axes, cells: NDArray[Any], origin: Any, cell: float, move: Similarity, **colours: Any
) -> AxesImage:
    """Draw (ny, nx) cells whose corner lies at `origin`, moved by a similarity."""
    corner, along_x, along_y = move(complex(*origin) + cell * np.array([0, 1, 1j]))
    columns = along_x - corner, along_y - corner, corner
    placed = Affine2D.from_values(*(part for z in columns for part in (z.real, z.imag)))
    return axes.imshow(
        cells,
        origin="lower",
        extent=(0, cells.shape[1], 0, cells.shape[0]),
        interpolation="nearest",
        transform=placed + axes.transData,
        **colours,
    )


def _two_colours(false: str, true: str) -> dict[str, Any]:
    return {"cmap": ListedColormap([false, true]), "vmin": 0, "vmax": 1}


def _paths(axes: Axes, points: Points) -> None:
    axes.plot(points.real[:PATH_POINTS], points.imag[:PATH_POINTS], c=PATH, lw=0.5, alpha=0.6)


def _frame(axes: Axes, points: Points) -> None:
    """Show the square around `points`, without ticks."""
    low = np.array([points.real.min(), points.imag.min()])
    high = np.array([points.real.max(), points.imag.max()])
    half = (0.5 + MARGIN_SHARE) * (high - low).max() or 1
    x, y = (low + high) / 2
    axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half), xticks=[], yticks=[])
    axes.set_aspect("equal")
    axes.spines[:].set_visible(False)
