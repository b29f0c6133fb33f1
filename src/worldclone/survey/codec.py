"""The encoder and renderer of the pose methods. The latent is x, y, cos, sin, in steps.
Where actions look up and down, the pitch follows."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.data.frames import Size
from worldclone.models.actions import ActionVectors
from worldclone.models.features import FEATURES, Features, changes, thumbnails
from worldclone.models.motion import PLANAR
from worldclone.models.parts import Codec, Config, Kept, build_part
from worldclone.models.pitch import PitchControl
from worldclone.models.scene.overlay import MaskedRenderer, Overlay
from worldclone.models.scene.renderer import Renderer, with_pitches
from worldclone.survey.collision.sdf import TRAVEL
from worldclone.survey.frontend.static_steps import blank_views
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Mask
from worldclone.survey.localization.blank_steps import with_free_steps
from worldclone.survey.localization.database import ErrorBaseline, KeyframeDatabase
from worldclone.survey.localization.online import OnlineTracker, RigidTracker, track_online
from worldclone.survey.localization.pitch import PitchEstimator
from worldclone.survey.localization.relocalizer import Relocalizer

LONGEST_CONTEXT = 256
WELL_FITTED = 0.98
"""With less confidence in all places together, other pitches are tried."""
FREE_STEP_FAVOUR = 0.99
"""Steps that the map allows are taken as made, unless later frames with detail lower the
confidence below this share."""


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
    usual_share: float = Field(default=0.0, ge=0)
    """The same as a share of the frame's variance."""
    outline: list[Ring] | None = None
    """What an agent with momentum runs into. Before format 3, that was the renderer's outline."""
    overlay: bool = False
    """Whether anything is fixed to the lens."""
    vectors: ActionVectors | None = None
    """Of continuous actions, which count as one of `actions`."""
    pitch: PitchControl | None = None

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
    view_pitches: Tensor

    def __init__(self, spec: PoseSpec) -> None:
        super().__init__(spec)
        self.scene: Renderer = build_part(spec.renderer.kind, spec.renderer.spec)
        if not isinstance(self.scene, Renderer) or self.scene.size != spec.size:
            raise ValueError("its renderer does not draw its frames")
        self.features = Features()
        self.overlay = Overlay(spec.size) if spec.overlay else None
        self._relocalizer: Kept[Relocalizer] = Kept()
        self.register_buffer("motions", torch.zeros(spec.actions, 3))
        self.register_buffer("view_features", torch.zeros(spec.views, FEATURES))
        self.register_buffer("view_poses", torch.zeros(spec.views, 3))
        if spec.pitch:
            self.register_buffer("view_pitches", torch.zeros(spec.views))

    def decode(self, latents: Tensor, size: Size | None = None) -> Tensor:
        frames = self.scene.frames(as_poses(latents), size)
        return frames if self.overlay is None else self.overlay.draw(frames)

    def depth(self, latents: Tensor, size: Size | None = None) -> Tensor:
        """(N, 4) → float32 (N, H, W) along the camera's axis, in steps."""
        return self.scene.depths(as_poses(latents), size)

    def context(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        found = [self.candidates(own, taken) for own, taken in zip(frames, actions, strict=True)]
        return torch.stack([x[0] for x, _ in found]), torch.stack([sure[0] for _, sure in found])

    def candidates(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        frames = self._erased(frames)
        options: Floats = np.zeros((1, len(frames), 0))
        if estimator := self._pitch_estimator():
            options = estimator.ranked(self.features(thumbnails(frames)), actions.cpu().numpy())
        found = []
        for pitches in options:
            found.append(self._locate(frames, actions, pitches))
            if found[-1][1].sum() > WELL_FITTED:
                break
        latents, shares = max(found, key=lambda each: each[1].sum())
        return torch.from_numpy(latents).to(self.motions), torch.tensor(shares).to(self.motions)

    def _locate(self, frames: Tensor, actions: Tensor, pitches: Floats) -> tuple[Floats, Floats]:
        """As `candidates`, of frames whose pitches are known."""
        odometry, doubtful, features = self._steps(frames, actions)
        motions, relocalizer = self._motions(), self.relocalizer()

        def locate(steps: Odometry, part: slice) -> tuple[SE2, Floats]:
            local = steps.dead_reckon(motions).take(part)
            return relocalizer.locate(frames[part], features[part], local, pitches[part])

        first = max(0, len(frames) - LONGEST_CONTEXT)
        starts, shares = locate(odometry, slice(first, None))
        if doubtful[first + 1 :].any():
            # The frames before the first doubtful step say where on the map it was taken.
            doubtful[: first + 1] = False
            start = locate(odometry, slice(first, doubtful.argmax()))[0].take(slice(1))
            visited = SE2.from_array(relocalizer.database.poses).position
            other = with_free_steps(odometry, motions, doubtful, start, visited)
            if other is not odometry:
                rival = locate(other, slice(first, None))
                unseen = blank_views(thumbnails(frames[doubtful.argmax() :]), self.spec.stillness)
                if unseen.all() or rival[1].sum() > FREE_STEP_FAVOUR * shares.sum():
                    odometry, (starts, shares) = other, rival
        local = odometry.dead_reckon(motions)
        return with_pitches(starts.take(np.s_[:, None]).compose(local).latents(), pitches), shares

    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        clips = zip(frames, actions, strict=True)
        latents = [track_online(self.online(own, taken), len(own)) for own, taken in clips]
        return torch.from_numpy(np.stack(latents)).to(frames.device)

    def online(self, frames: Tensor, actions: Tensor) -> OnlineTracker:
        """For one clip (C, H, W, 3), (C-1,)."""
        frames = self._erased(frames)
        odometry, _, features = self._steps(frames, actions)
        local = odometry.dead_reckon(self._motions())
        pitches = self._causal_pitches(features, actions)
        return RigidTracker(self.relocalizer(), frames, features, pitches, local)

    def relocalizer(self) -> Relocalizer:
        def make() -> Relocalizer:
            spec, poses = self.spec, self.view_poses.cpu().numpy()
            database = KeyframeDatabase(self.view_features, poses, spec.match_noise)
            usual = ErrorBaseline(spec.usual_error, spec.usual_share)
            scene = self.scene if self.overlay is None else MaskedRenderer(self.scene, self.overlay)
            return Relocalizer(scene, database, spec.depth, usual)

        return self._relocalizer.get(self, make)

    def _causal_pitches(self, features: Tensor, actions: Tensor) -> Floats:
        """(C, 1), or (C, 0) if nobody looks up or down."""
        if estimator := self._pitch_estimator():
            return estimator.causal(features, actions.cpu().numpy())
        return np.zeros((len(features), 0))

    def _pitch_estimator(self) -> PitchEstimator | None:
        control = self.spec.pitch
        return control and PitchEstimator(
            control, self.view_features, self.view_pitches.cpu().numpy()
        )

    def _erased(self, frames: Tensor) -> Tensor:
        return frames if self.overlay is None else self.overlay.erase(frames)

    def _motions(self) -> SE2:
        return SE2.from_array(self.motions.cpu().numpy())

    def _steps(self, frames: Tensor, actions: Tensor) -> tuple[Odometry, Mask, Tensor]:
        """(C, H, W, 3), (C-1,) → the steps, those (C,) that are taken for blocked though a blank
        view leaves it open, and the frames' features. A turn on the spot is not left open."""
        small, taken = thumbnails(frames), np.append(-1, actions.cpu())
        changed = np.append(False, (changes(small) > self.spec.stillness).cpu().numpy())
        unseen = ~changed & (taken >= 0) & blank_views(small, self.spec.stillness)
        travels = np.abs(self._motions().position[taken]) > TRAVEL
        odometry = Odometry(taken, changed | unseen & ~travels, self.spec.actions)
        return odometry, unseen & travels, self.features(small)


def as_poses(latents: Tensor) -> Tensor:
    """(N, D) → as a renderer takes them."""
    heading = torch.atan2(latents[:, 3:PLANAR], latents[:, 2:3])
    return torch.cat([latents[:, :2], heading, latents[:, PLANAR:]], 1)
