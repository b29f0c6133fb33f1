"""Motions between pictures, by the optical flow that the scene has on average.

A road shows too little parallax for stereo, and is blurred. So all views share one depth: the
ground, and something upright and far. The flow of a turn is the same all over the picture, which
suits a wide lens better than a pinhole's does.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.models.monocular_depth import DEPTH_SIDE
from worldclone.models.scene.stored_views import MeanScene
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.optim.frame_graph import Edges
from worldclone.survey.two_view.views import Alignments, DepthViews

NARROW = 0.05
"""The tangent of a pinhole so narrow that its flow is linear."""
BRIGHTNESS = 110
"""Every picture is given this mean, which takes out changes of exposure."""
HORIZONS, FAR_SHARES = (-0.2, 0.0, 0.2, 0.4, 0.6, 0.8), (0.1, 0.4, 1.5)
JUDGED_PAIRS = 200
FIRST_SHIFTS = (0, -0.25, 0.25)
"""In half widths of the picture."""
SIGMAS = np.array([0.25, 0.25, 0.4])
"""Of ahead and left in usual depths, and of the turn in half widths."""
STRAIGHT = np.array([1, 0.01, 1])
"""A wheeled vehicle does not step aside."""
USUAL_HALF_FOV = 0.8
FLOW_FRAMES = 3
"""The flow of driving is measured over so many steps."""
NEARNESS = (0.005, 0.2)
STEP_SIGMAS = np.array([0.12, 0.03, 0.004])
"""A stride cannot be measured, and is taken for 1. The turn's adds to that of its measurement."""
MATCH_SIGMAS = np.array([0.7, 0.5, 0.02])
"""Added to those of a measurement."""
ALIKE_SIGMAS = np.array([2.0, 3.0, 0.5])
"""Of two frames that match, before their motion is measured."""
STANDING = 0.3
"""Below this share of the usual change of the picture, the vehicle is taken to slow down."""


class MeanFlow:
    def __init__(self, pictures: NDArray[np.uint8], scene: MeanScene) -> None:
        """`pictures` (N, PICTURE_SIDE, PICTURE_SIDE, 3) are overwritten."""
        for piece in np.array_split(pictures, 1 + len(pictures) // 1024):
            gains = BRIGHTNESS / (piece.mean((1, 2, 3), np.float32, keepdims=True) + 1)
            piece[:] = (piece * gains).clip(max=255)
        self.pictures, self.scene = pictures, scene

    @staticmethod
    def fitted(pictures: NDArray[np.uint8], matches: Indices, steps: Indices) -> "MeanFlow":
        """With the scene that explains the `matches` best. `steps` (n,) lead into some frames."""
        scenes = [
            MeanScene(half_fov=USUAL_HALF_FOV, horizon=horizon, far_share=far, nearness=1)
            for horizon, far in product(HORIZONS, FAR_SHARES)
        ]
        flow, some = MeanFlow(pictures, scenes[0]), matches[:: 1 + len(matches) // JUDGED_PAIRS]
        scene = min(scenes, key=lambda x: np.log(flow._align(x, some, SIGMAS).errors + 1e-5).mean())
        later = steps[:: 1 + len(steps) // (4 * JUDGED_PAIRS), None]
        driven = flow._align(scene, (later - (FLOW_FRAMES, 0)).clip(min=0), SIGMAS * STRAIGHT)
        nearness = np.clip(np.median(driven.motions[:, 0]) / FLOW_FRAMES, *NEARNESS)
        flow.scene = scene.model_copy(update={"nearness": float(nearness)})
        return flow

    def steps(self, pairs: Indices, changes: Floats) -> Edges:
        """Between frames in a row (n, 2), whose pictures change by these multiples of the usual."""
        found = self._align(self.scene, pairs, SIGMAS * STRAIGHT)
        variances = np.tile(STEP_SIGMAS**2, (len(pairs), 1))
        variances[:, 2] += 1 / (found.information[:, 2, 2] + 100)
        strides = (changes / STANDING).clip(max=1) ** 2
        motions = np.column_stack([strides, 0 * strides, found.motions[:, 2]])
        return Edges(pairs, motions, np.eye(3) / variances[:, None])

    def offsets(self, pairs: Indices) -> Edges:
        """Between frames that look alike (n, 2)."""
        found = self._align(self.scene, pairs, SIGMAS)
        covariance = np.linalg.inv(found.information + np.diag(ALIKE_SIGMAS**-2))
        held = (covariance @ found.information @ found.motions[..., None])[..., 0]
        return Edges(pairs, held, np.linalg.inv(covariance + np.diag(MATCH_SIGMAS**2)))

    def _align(self, scene: MeanScene, pairs: Indices, sigmas: Floats) -> Alignments:
        """From the first to the second frame of each pair, in steps and radians."""
        nearness = np.empty((len(self.pictures), DEPTH_SIDE, DEPTH_SIDE), np.float32)
        nearness[pairs[:, 1]] = scene.relative_nearness(DEPTH_SIDE).numpy()[:, None]
        lens = NARROW, NARROW, scene.horizon
        views = DepthViews(self.pictures, nearness, np.zeros(len(nearness)), lens)
        narrowed = np.array([1, NARROW, NARROW])
        guesses = np.tile(np.outer(FIRST_SHIFTS, (0, 0, NARROW)), (len(pairs), 1, 1))
        found = views.align(pairs, guesses, narrowed * sigmas)
        units = np.array([1 / scene.nearness, scene.half_fov / scene.nearness, scene.half_fov])
        units /= narrowed
        return found._replace(
            motions=found.motions * units, information=found.information / np.outer(units, units)
        )
