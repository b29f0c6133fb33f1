"""The order of the rounds for fixed steps, or for known poses.

First come rounds with flat colours, which are quick and pull walls, camera and segments in from far
off. After each, the walls are remeshed with as few corners as will do. Then come the textures.
"""

import numpy as np
import torch
from torch import Tensor

from worldclone.models.devices import average_pool
from worldclone.models.scene.overlay import masked
from worldclone.models.scene.renderer import Preview
from worldclone.models.scene.wall_renderer import WallPreview
from worldclone.survey.mapping.segment_graph import (
    POSE_GRAPH_ROWS,
    drop_outliers,
    optimize_segments,
)
from worldclone.survey.mapping.walls.geometry import (
    align_axes,
    pose_tensor,
    set_walls,
    span_textures,
    walls_of,
)
from worldclone.survey.reconstruction import ERROR_ROWS, SAMPLE_FRAMES, Reconstruction
from worldclone.training.pose.walls.rounds import (
    Phase,
    SceneTraining,
    Stage,
    train_round,
)

IMPORTANCE_FRAMES = 12_000
IMPORTANCE = (0.5, 6.0)
"""The bounds on how much more often than others a badly drawn frame is trained on."""
RESTARTS = 2
FREE_ROUNDS = 3
"""Flat rounds in which each segment follows its own gradient. Later ones solve for all at once."""
BLURRED_PIXELS = 4
BEYOND_TEXTURES = 0.25
"""If flat walls leave this share unexplained in so few pixels, the world is not made of walls.
Mazes leave under a tenth, and furnished rooms a third or more."""


def fit_scene(recon: Reconstruction, settings: SceneTraining, hopeless: float) -> None:
    """It stops early if the first textures leave more than the `hopeless` share unexplained, or if
    the flat colours already foretell that."""
    known = recon.known
    for _ in range(RESTARTS + 1):
        registered = recon.registered.sum()
        align_axes(recon)
        if not _fit_flat(recon, settings.flat, known, hopeless < 1):
            return
        # Outliers had stretched the map and its walls, so many of them call for a new start.
        if recon.registered.sum() > 0.98 * registered:
            break
    span_textures(recon)
    fit_textures(recon, settings, known, hopeless)


def fit_textures(
    recon: Reconstruction, settings: SceneTraining, known: bool, hopeless: float = np.inf
) -> None:
    for index in range(settings.textured.rounds):
        importance = _importance(recon, seed_veil=index == 1) if index else None
        train_round(recon, settings.textured, index, Phase.TEXTURED, not known, importance)
        if index == 0 and recon.unexplained() > hopeless:
            return
        if not known:
            drop_outliers(recon)


def _fit_flat(recon: Reconstruction, stage: Stage, known: bool, may_stop: bool) -> bool:
    """Whether it went on to the end."""
    for index in range(stage.rounds):
        optimized = not known and index >= FREE_ROUNDS
        if optimized:
            optimize_segments(recon, _flat(recon, POSE_GRAPH_ROWS))
        if 0 < index < max(2, stage.rounds - 1):  # the last round keeps the colours it has
            set_walls(walls_of(recon), walls_of(recon).walls.rings())
        # The walls must follow the optimised segments, and not pull them back.
        train_round(recon, stage, index, Phase.FLAT, not (known or optimized))
        if may_stop and index + 1 == FREE_ROUNDS and beyond_walls(recon):
            return False
        if index and not known:
            drop_outliers(recon, _flat(recon, ERROR_ROWS))
    return True


def beyond_walls(recon: Reconstruction) -> bool:
    return _blurred_unexplained(recon) > BEYOND_TEXTURES


def _blurred_unexplained(recon: Reconstruction) -> float:
    """The flat walls' error in so few pixels that textures hardly show, over the mean frame's."""
    preview, keyframes = _flat(recon, ERROR_ROWS), recon.keyframes(SAMPLE_FRAMES)
    true = preview.of(recon.pictures_in(keyframes))
    gaps = preview.draw(preview.tensor(recon.poses_in(keyframes))) - true
    gaps, true = (average_pool(x, BLURRED_PIXELS, BLURRED_PIXELS) for x in (gaps, true))
    return gaps.square().mean().item() / (true.var(0).mean().item() + 1e-9)


def _flat(recon: Reconstruction, rows: int) -> Preview:
    preview = WallPreview(scene := walls_of(recon), rows, scene.size[1], detailed=False)
    return masked(preview, recon.cache.overlay)


@torch.no_grad()
def _importance(recon: Reconstruction, seed_veil: bool) -> Tensor:
    """How often to train on each keyframe. Also shows the residual field where unexplained things
    stand."""
    scene, keyframes = walls_of(recon), recon.keyframes(IMPORTANCE_FRAMES)
    errors = recon.errors(keyframes)
    if seed_veil:
        view = scene.view()
        origins, ahead, hits = scene.cast(pose_tensor(recon, keyframes), view)
        scene.veil.seed(origins, *view.optics.sights(ahead, hits.depths), errors)
    relative = (errors.mean(1) / (errors.mean() + 1e-12)).clamp(*IMPORTANCE).cpu()
    return torch.from_numpy(
        np.interp(recon.keyframes().numpy(), keyframes.numpy(), relative.numpy())
    )
