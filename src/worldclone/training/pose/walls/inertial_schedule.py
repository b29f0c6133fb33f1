"""The order of the rounds for an agent with momentum.

SGD on the renderer alternates with bundle adjustment: first with flat colours, which pull from far
off, and then with textures.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import PositiveInt

from worldclone.models.parts import Config
from worldclone.models.scene.wall_renderer import WallRenderer
from worldclone.survey.errors import NoSurvey
from worldclone.survey.geometry.occupancy import BLUR
from worldclone.survey.geometry.polygons import untangled
from worldclone.survey.mapping.walls.bundle import FINISHING, FLAT, ROUGH, TEXTURED, BundleAdjuster
from worldclone.survey.mapping.walls.geometry import (
    WALL_TOLERANCE,
    align_axes,
    enclose,
    set_walls,
    span_textures,
    walls_of,
)
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.pose.walls.rigid_schedule import beyond_walls, fit_textures
from worldclone.training.pose.walls.rounds import Phase, SceneTraining, Stage, train_round

REDRAW_ROUNDS = 2
"""The walls are redrawn with fewer corners this often."""
RESTARTS = (1 / 4, 1 / 2)
"""At these shares of the flat rounds, the walls start anew from the visited area. At the same
shares of the textured rounds, if there are enough, the textures do."""
FEWEST_FOR_RESTARTS = 8
FINE_SHARE = 0.3
"""Of the textured rounds."""
ROUGH_WALLS = 0.015
"""The walls' tolerance until their last restart, in map units."""
FIRST_CHECK = 2
"""From this round of each kind on, a map that explains too little is given up."""
FLAT_SLACK = 2.5
"""Flat colours may leave this many times the error that a finished map may."""
HEIGHT_OUTPUT = 3
"""Of the renderer's shader."""


class Tracking(Config):
    frames: PositiveInt
    """Of more, an even sample of segments is used once the first map stands."""
    flat_rounds: PositiveInt
    textured_rounds: PositiveInt
    steps: PositiveInt
    """Of the renderer's training, in each round."""


def track(recon: Reconstruction, scene: SceneTraining, settings: Tracking, may_stop: bool) -> None:
    """It `may_stop` with `NoSurvey` if the world is not made of walls."""
    adjuster = BundleAdjuster(recon)
    _track_flat(adjuster, scene.flat, settings, may_stop)
    _track_textured(adjuster, scene.textured, settings)
    adjuster.drop_outliers()
    fit_textures(recon, scene, known=True)


def _track_flat(adjuster: BundleAdjuster, stage: Stage, settings: Tracking, may_stop: bool) -> None:
    recon, rounds = adjuster.recon, settings.flat_rounds
    restarts = [int(share * rounds) for share in RESTARTS]
    align_axes(recon, ROUGH_WALLS)
    with _even_heights(walls_of(recon)):
        for index in range(rounds):
            if index in restarts:
                # Walls that were fitted to rough poses have knots which no gradient undoes.
                enclose(recon, max(0, recon.body.radius - BLUR), ROUGH_WALLS)
            elif index % REDRAW_ROUNDS == 1 and index < rounds - 2:
                _redraw(recon, ROUGH_WALLS if index < restarts[-1] else WALL_TOLERANCE)
            steps = settings.steps * (2 if index in (0, *restarts) else 1)
            train_round(recon, _short(stage, steps), 0, Phase.FLAT, False)
            if may_stop and index == FIRST_CHECK and beyond_walls(recon):
                raise NoSurvey("the world is not made of walls")
            adjuster.round(FLAT if index > restarts[-1] else ROUGH)
            if index >= max(restarts[0], FIRST_CHECK):
                adjuster.require_faithful(FLAT_SLACK)


def _track_textured(adjuster: BundleAdjuster, stage: Stage, settings: Tracking) -> None:
    recon, rounds = adjuster.recon, settings.textured_rounds
    restarts = [int(share * rounds) for share in RESTARTS if rounds >= FEWEST_FOR_RESTARTS]
    span_textures(recon)
    for index in range(rounds):
        if index in restarts:
            # Textures remember the errors of the poses that they were learned from.
            _redraw(recon, WALL_TOLERANCE)
            with torch.no_grad():
                for texture in (*walls_of(recon).textures, *walls_of(recon).planes):
                    texture.zero_()
        fine = index >= (1 - FINE_SHARE) * rounds
        steps = settings.steps * (3 if index in (0, *restarts) else 2 if fine else 1)
        train_round(recon, _short(stage, steps), 0, Phase.TEXTURED, False)
        adjuster.round(FINISHING if fine else TEXTURED)
        if index >= FIRST_CHECK:
            adjuster.require_faithful(1.0)


def _redraw(recon: Reconstruction, tolerance: float) -> None:
    radius = (recon.body.radius + BLUR) / walls_of(recon).reach.item()
    set_walls(walls_of(recon), untangled(walls_of(recon).walls.rings(), radius), tolerance)


def _short(stage: Stage, steps: int) -> Stage:
    schedule = stage.schedule.model_copy(update={"steps": steps, "warmup": min(10, steps)})
    return stage.model_copy(update={"schedule": schedule, "rounds": 1})


@contextmanager
def _even_heights(scene: WallRenderer) -> Iterator[None]:
    """Walls of one height show their distance. A wall that may grow would hide a bent map."""
    hooks = []
    for weights in scene.shader[-1].parameters():
        mask = torch.ones_like(weights)
        mask[HEIGHT_OUTPUT] = 0
        weights.data.mul_(mask)
        hooks.append(weights.register_hook(mask.mul))
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
