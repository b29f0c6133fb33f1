"""The pose codec for an agent with momentum. Its latent is the same, and its encoder differs."""

import numpy as np
import torch
from torch import Tensor

from worldclone.models.features import thumbnails
from worldclone.models.momentum import HISTORY
from worldclone.models.parts import Kept
from worldclone.survey.codec import CHECK_EVERY, LONGEST_CONTEXT, PoseCodec, PoseSpec
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.localization.window_tracker import WindowTracker
from worldclone.survey.motion.contact_factors import BodyParams, corners_of
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.linear import LinearMotionModel

LOCATE_AT = (1, 7, 15)
"""When `encode` has this many frames it looks for the agent anew. In between it follows it."""
MISFITS = 4
"""It also looks anew after this many frames in a row that do not fit."""
PREDICTION_STEPS = 8
"""In steps. A path can smooth over one step that is not its action's, but not the sum of them."""
MISS_STEPS, MISS_ROTATION_WEIGHT = 0.7, 2.0
"""A pose this far from the one predicted was not. A radian counts as so many steps."""


class MomentumCodec(PoseCodec):
    kind = "pose-with-momentum"

    pushes: Tensor
    carry: Tensor
    body: Tensor

    def __init__(self, spec: PoseSpec) -> None:
        super().__init__(spec)
        self._tracker: Kept[WindowTracker] = Kept()
        self.register_buffer("pushes", torch.zeros((spec.actions + 1) ** HISTORY, 3))
        self.register_buffer("carry", torch.zeros(3))
        self.register_buffer("body", torch.zeros(len(BodyParams._fields)))

    def motion(self) -> LinearMotionModel:
        return LinearMotionModel(
            SE2.from_array(self.pushes.cpu().numpy()), self.carry.cpu().double().numpy()
        )

    def candidates(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        if len(frames) == 1:
            return super().candidates(frames, actions)
        tracker, taken = self.tracker(), actions.cpu().numpy()
        features, latents = self.features(thumbnails(frames)), []
        # Pieces are cut from the end, so that the last has a full context.
        for stop in range(len(frames), 0, -LONGEST_CONTEXT)[::-1]:
            piece = slice(max(0, stop - LONGEST_CONTEXT), stop)
            paths, shares = tracker.locate(
                frames[piece], features[piece], taken[piece.start : stop - 1]
            )
            latents.append(paths.latents())
        rows = [*(earlier[:1].repeat(len(shares), 0) for earlier in latents[:-1]), latents[-1]]
        found = torch.from_numpy(np.concatenate(rows, 1))
        return found.to(self.motions), torch.from_numpy(shares).to(self.motions)

    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        tracker, poses = self.tracker(), np.empty((*frames.shape[:2], 3))
        for own, taken, found in zip(frames, actions.cpu().numpy(), poses, strict=True):
            features, misfits = self.features(thumbnails(own)), 0
            # The best guess at the past, which later frames revise. What was found stays.
            path = np.empty_like(found)
            for t in range(len(own)):
                if t + 1 in LOCATE_AT or misfits % CHECK_EVERY == MISFITS:
                    first = max(0, t + 1 - max(LOCATE_AT))
                    paths, _ = tracker.locate(
                        own[first : t + 1], features[first : t + 1], taken[first:t]
                    )
                    path[first : t + 1], misfits = paths.to_array()[0], misfits + bool(misfits)
                else:
                    first = max(0, t - HISTORY)
                    path[t], fits = tracker.extend(
                        SE2.from_array(path[first:t]), taken[first:t], own[t]
                    )
                    misfits = 0 if fits else misfits + 1
                found[t] = path[t]
        return torch.from_numpy(SE2.from_array(poses).latents()).to(frames.device)

    def motion_consistent(self, latents: Tensor, actions: Indices) -> Mask:
        walk = Odometry(np.append(-1, actions), np.arange(len(latents)) > 0, self.spec.actions)
        poses = SE2.from_latents(latents.cpu().numpy())
        x, y, turn = self.contact_model().errors(walk, poses, PREDICTION_STEPS).T
        return np.hypot(x, y) + MISS_ROTATION_WEIGHT * np.abs(turn) < MISS_STEPS

    def contact_model(self) -> ContactModel:
        return ContactModel(self.motion(), corners_of(self.scene), BodyParams(*self.body.tolist()))

    def tracker(self) -> WindowTracker:
        return self._tracker.get(
            self, lambda: WindowTracker(self.relocalizer(), self.contact_model())
        )
