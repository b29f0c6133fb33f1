"""The encoder and renderer of the pose methods. The latent is x, y, cos, sin, in steps."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from worldclone.data.frames import Size
from worldclone.models.features import FEATURES, Features, changes, thumbnails
from worldclone.models.parts import Codec, Config, Kept, build_part
from worldclone.models.scene.renderer import Renderer
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.database import ErrorBaseline, KeyframeDatabase
from worldclone.survey.localization.online import OnlineTracker, RigidTracker, track_online
from worldclone.survey.localization.relocalizer import Relocalizer

LONGEST_CONTEXT = 256


Ring = Annotated[list[tuple[float, float]], Field(min_length=3)]


class StoredRenderer(Config):
    kind: str
    """In `PARTS`."""
    spec: dict[str, Any]


class PoseSpec(Config):
    size: tuple[PositiveInt, PositiveInt]
    actions: PositiveInt
    renderer: StoredRenderer
    views: int = Field(ge=1, le=1 << 22)
    """The keyframes whose descriptors and poses are kept, to propose poses."""
    stillness: float = Field(ge=0)
    """The front end's static threshold, in grey levels."""
    match_noise: float = Field(gt=0)
    """The usual distance between two views that look alike, in steps."""
    depth: float = Field(gt=0)
    """The usual distance to what is in view, in steps."""
    usual_error: float = Field(gt=0)
    """The renderer's median squared error on a training frame."""
    usual_share: float = Field(0.0, ge=0)
    """The same as a share of the frame's variance."""
    outline: list[Ring] | None = None
    """What an agent with momentum runs into. Before format 3, that was the renderer's outline."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Formats 1 and 2 had one renderer, whose fields stood among these."""
        if not isinstance(stored, dict) or "scene" not in stored:
            return stored
        rest = dict(stored)
        own = {"shape": rest.pop("scene"), "volume_levels": rest.pop("volume_levels", 0)}
        return rest | {"renderer": {"kind": "walls", "spec": own | {"size": rest["size"]}}}


class PoseCodec(Codec):
    kind = "pose"
    Spec = PoseSpec

    motions: Tensor
    """(A, 3): ahead, to the left, and the turn."""
    view_features: Tensor
    view_poses: Tensor

    def __init__(self, spec: PoseSpec) -> None:
        super().__init__(spec)
        self.scene: Renderer = build_part(spec.renderer.kind, spec.renderer.spec)
        if not isinstance(self.scene, Renderer) or self.scene.size != spec.size:
            raise ValueError("its renderer does not draw its frames")
        self.features = Features()
        self._relocalizer: Kept[Relocalizer] = Kept()
        self.register_buffer("motions", torch.zeros(spec.actions, 3))
        self.register_buffer("view_features", torch.zeros(spec.views, FEATURES))
        self.register_buffer("view_poses", torch.zeros(spec.views, 3))

    def decode(self, latents: Tensor, size: Size | None = None) -> Tensor:
        return self.scene.frames(_poses(latents), size)

    def depth(self, latents: Tensor, size: Size | None = None) -> Tensor:
        """(N, 4) → float32 (N, H, W) along the camera's axis, in steps."""
        return self.scene.depths(_poses(latents), size)

    def context(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        found = [self.candidates(own, taken) for own, taken in zip(frames, actions, strict=True)]
        return torch.stack([x[0] for x, _ in found]), torch.stack([sure[0] for _, sure in found])

    def candidates(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        local, features = self._dead_reckon(frames, actions)
        recent = slice(-LONGEST_CONTEXT, None)
        clip = frames[recent], features[recent], local.take(recent)
        starts, shares = self.relocalizer().locate(*clip)
        latents = SE2.from_array(starts.to_array()[:, None]).compose(local).latents()
        return torch.from_numpy(latents).to(self.motions), torch.tensor(shares).to(self.motions)

    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        clips = zip(frames, actions, strict=True)
        poses = [track_online(self.online(own, taken), len(own)) for own, taken in clips]
        return torch.from_numpy(np.stack([each.latents() for each in poses])).to(frames.device)

    def online(self, frames: Tensor, actions: Tensor) -> OnlineTracker:
        """For one clip (C, H, W, 3), (C-1,)."""
        local, features = self._dead_reckon(frames, actions)
        return RigidTracker(self.relocalizer(), frames, features, local)

    def relocalizer(self) -> Relocalizer:
        def make() -> Relocalizer:
            spec, poses = self.spec, self.view_poses.cpu().numpy()
            database = KeyframeDatabase(self.view_features, poses, spec.match_noise)
            usual = ErrorBaseline(spec.usual_error, spec.usual_share)
            return Relocalizer(self.scene, database, spec.depth, usual)

        return self._relocalizer.get(self, make)

    def _dead_reckon(self, frames: Tensor, actions: Tensor) -> tuple[SE2, Tensor]:
        """(C, H, W, 3), (C-1,) → each frame's pose from the first, and its features."""
        small = thumbnails(frames)
        moved = np.append(False, (changes(small) > self.spec.stillness).cpu().numpy())
        odometry = Odometry(np.append(-1, actions.cpu()), moved, self.spec.actions)
        motions = SE2.from_array(self.motions.cpu().numpy())
        return odometry.dead_reckon(motions), self.features(small)


def _poses(latents: Tensor) -> Tensor:
    return torch.cat([latents[:, :2], torch.atan2(latents[:, 3:], latents[:, 2:3])], 1)
