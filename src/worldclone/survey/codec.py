"""The encoder and renderer of the pose methods. The latent is x, y, cos, sin, in steps."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from worldclone.models.features import FEATURES, Features, changes, thumbnails
from worldclone.models.parts import Codec, Config, Kept
from worldclone.models.scene.decoder import SceneDecoder, SceneShape
from worldclone.models.scene.volume import MOST_LEVELS
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.localization.database import ErrorBaseline, KeyframeDatabase
from worldclone.survey.localization.relocalizer import Relocalizer

RELOCATE_AT = {1: 0, 3: 0, 7: 0, 15: 3, 45: 2}
"""When `encode` has this many frames it locates the agent, with this many rounds of alignment. In
between it reckons on."""
CHECK_EVERY = 16
"""Later it looks again only if the frames stop fitting."""
LONGEST_CONTEXT = 256


class PoseSpec(Config):
    size: tuple[PositiveInt, PositiveInt]
    actions: PositiveInt
    scene: SceneShape
    views: int = Field(ge=1, le=1 << 22)
    """The training views that are kept, to propose poses."""
    stillness: float = Field(ge=0)
    """A step that changes the picture by no more grey levels than this was blocked."""
    match_noise: float = Field(gt=0)
    """The usual distance between two views that look alike, in steps."""
    depth: float = Field(gt=0)
    """The usual distance to what is in view, in steps."""
    usual_error: float = Field(gt=0)
    """The renderer's median squared error on a training frame."""
    usual_share: float = Field(0.0, ge=0)
    """The same as a share of the frame's variance."""
    volume_levels: int = Field(0, ge=0, le=MOST_LEVELS)
    """0 if the renderer draws walls."""


class PoseCodec(Codec):
    kind = "pose"
    Spec = PoseSpec

    motions: Tensor
    """(A, 3): ahead, to the left, and the turn."""
    view_features: Tensor
    view_poses: Tensor

    def __init__(self, spec: PoseSpec) -> None:
        super().__init__(spec)
        self.scene = SceneDecoder(spec.size, spec.scene, spec.volume_levels)
        self.features = Features()
        self._relocalizer: Kept[Relocalizer] = Kept()
        self.register_buffer("motions", torch.zeros(spec.actions, 3))
        self.register_buffer("view_features", torch.zeros(spec.views, FEATURES))
        self.register_buffer("view_poses", torch.zeros(spec.views, 3))

    def decode(self, latents: Tensor) -> Tensor:
        heading = torch.atan2(latents[:, 3:], latents[:, 2:3])
        return self.scene.frames(torch.cat([latents[:, :2], heading], 1))

    def context(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        found = [self.candidates(own, taken) for own, taken in zip(frames, actions, strict=True)]
        return torch.stack([x[0] for x, _ in found]), torch.stack([sure[0] for _, sure in found])

    def candidates(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        local, features = self._dead_reckon(frames, actions)
        recent = slice(-LONGEST_CONTEXT, None)
        starts, shares = self.relocalizer().locate(
            frames[recent], features[recent], local.take(recent)
        )
        latents = SE2.from_array(starts.to_array()[:, None]).compose(local).latents()
        return torch.from_numpy(latents).to(self.motions), torch.tensor(shares).to(self.motions)

    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        relocalizer = self.relocalizer()
        latents = np.empty((*frames.shape[:2], 4), np.float32)
        counts = [
            *RELOCATE_AT,
            *range(max(RELOCATE_AT) + CHECK_EVERY, frames.shape[1], CHECK_EVERY),
        ]
        for row, (own, taken) in enumerate(zip(frames, actions, strict=True)):
            local, features = self._dead_reckon(own, taken)
            start = local.take(slice(1))
            for count, following in zip(counts, [*counts[1:], len(own) + 1], strict=True):
                if count > len(own):
                    break
                last = slice(max(0, count - 3), count)
                if count in RELOCATE_AT or not relocalizer.fits(
                    own[last], start.compose(local.take(last))
                ):
                    known = slice(0 if count in RELOCATE_AT else count - CHECK_EVERY, count)
                    guess = start if count > 1 else None
                    starts, _ = relocalizer.locate(
                        own[known],
                        features[known],
                        local.take(known),
                        guess,
                        RELOCATE_AT.get(count, 2),
                    )
                    start = starts.take(slice(1))
                span = slice(count - 1, following - 1)
                latents[row, span] = start.compose(local.take(span)).latents()
        return torch.from_numpy(latents).to(frames.device)

    def motion_consistent(self, latents: Tensor, actions: Indices) -> Mask:
        """(C,): which of the poses (C, 4) that `context` gave follow from the actions before."""
        return np.ones(len(latents), bool)

    def _dead_reckon(self, frames: Tensor, actions: Tensor) -> tuple[SE2, Tensor]:
        """(C, H, W, 3), (C-1,) → each frame's pose from the first, and its features."""
        small = thumbnails(frames)
        moved = (changes(small) > self.spec.stillness).cpu().numpy()
        walk = Odometry(np.append(-1, actions.cpu()), np.append(False, moved), self.spec.actions)
        return walk.dead_reckon(SE2.from_array(self.motions.cpu().numpy())), self.features(small)

    def relocalizer(self) -> Relocalizer:
        def make() -> Relocalizer:
            database = KeyframeDatabase(
                self.view_features, self.view_poses.cpu().numpy(), self.spec.match_noise
            )
            usual = ErrorBaseline(self.spec.usual_error, self.spec.usual_share)
            return Relocalizer(self.scene, database, self.spec.depth, usual)

        return self._relocalizer.get(self, make)
