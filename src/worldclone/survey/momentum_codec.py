"""The pose codec for an agent with momentum. Its latent is the same, and its encoder differs."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.commands import LAGS, term_count
from worldclone.models.features import thumbnails
from worldclone.models.inertia import HISTORY, migrate_gains
from worldclone.models.parts import Kept
from worldclone.models.scene.renderer import with_pitches
from worldclone.survey.codec import LONGEST_CONTEXT, PoseCodec, PoseSpec
from worldclone.survey.geometry.obstacles import PolygonObstacles
from worldclone.survey.geometry.polygons import Rings
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.online import MomentumTracker, OnlineTracker
from worldclone.survey.localization.window_tracker import WindowTracker
from worldclone.survey.motion.contact_factors import BodyParams
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.linear import LinearMotionModel


class MomentumCodec(PoseCodec):
    kind = "pose-with-momentum"

    pushes: Tensor
    carry: Tensor
    """The motion model's gains and retention."""
    lagged: Tensor
    body: Tensor

    def __init__(self, spec: PoseSpec) -> None:
        super().__init__(spec)
        self._tracker: Kept[WindowTracker] = Kept()
        self.register_buffer("pushes", torch.zeros((spec.actions + 1) ** HISTORY, 3))
        self.register_buffer("carry", torch.zeros(3))
        self.register_buffer(
            "lagged", torch.zeros(LAGS, term_count(spec.vectors or spec.actions), 3)
        )
        self.register_load_state_dict_pre_hook(migrate_gains)
        self.register_buffer("body", torch.zeros(len(BodyParams._fields)))

    def motion(self) -> LinearMotionModel:
        gains, carry, lagged = (
            x.cpu().double().numpy() for x in (self.pushes, self.carry, self.lagged)
        )
        return LinearMotionModel(SE2.from_array(gains), carry, lagged.reshape(-1, 3))

    def _locate(self, frames: Tensor, actions: Tensor, pitches: Floats) -> tuple[Floats, Floats]:
        if len(frames) == 1:
            return super()._locate(frames, actions.new_zeros(0).long(), pitches)
        tracker, taken = self.tracker(), actions.cpu().numpy()
        features, latents = self.features(thumbnails(frames)), []
        # Pieces are cut from the end, so that the last has a full context.
        for stop in range(len(frames), 0, -LONGEST_CONTEXT)[::-1]:
            piece = slice(max(0, stop - LONGEST_CONTEXT), stop)
            paths, shares = tracker.locate(
                frames[piece], features[piece], pitches[piece], taken[piece.start : stop - 1]
            )
            latents.append(paths.latents())
        rows = [*(earlier[:1].repeat(len(shares), 0) for earlier in latents[:-1]), latents[-1]]
        return with_pitches(np.concatenate(rows, 1), pitches), shares

    def online(self, frames: Tensor, actions: Tensor) -> OnlineTracker:
        frames = self._erased(frames)
        features = self.features(thumbnails(frames))
        pitches = self._causal_pitches(features, actions)
        return MomentumTracker(self.tracker(), frames, features, pitches, actions.cpu().numpy())

    def outline(self) -> Rings:
        """Of the obstacles."""
        return [np.array(ring) for ring in self.spec.outline or self.scene.outline() or ()]

    def contact_model(self) -> ContactModel:
        obstacles = PolygonObstacles.from_rings(self.outline())
        return ContactModel(self.motion(), obstacles, BodyParams(*self.body.tolist()))

    def tracker(self) -> WindowTracker:
        space = self.spec.vectors or self.spec.actions
        return self._tracker.get(
            self, lambda: WindowTracker(self.relocalizer(), self.contact_model(), space)
        )
