"""The state of a survey, which each stage takes and returns."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.features import Features
from worldclone.models.parts import build_part
from worldclone.models.scene.overlay import masked
from worldclone.models.scene.renderer import Preview, Renderer, with_pitches
from worldclone.survey.collision.sdf import TRAVEL
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.polygons import Rings
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.motion.contact_factors import BodyParams
from worldclone.survey.motion.fusion import Measured, StepNoise
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.motion.model import MotionModel
from worldclone.survey.motion.rigid import RigidMotionModel

PIECE_FRAMES = 64
ERROR_ROWS = 16
SAMPLE_FRAMES = 1000
"""Enough keyframes for a mean or a median."""

MOTION_MODELS: dict[str, Any] = {"rigid": RigidMotionModel, "linear": LinearMotionModel}


class FrontEnd(NamedTuple):
    """What the frames gave before there was a map."""

    features: Features
    static_threshold: float
    """A step that changes a thumbnail by no more grey levels than this left the picture as it
    was."""
    match_noise: float
    """The usual distance between two views that look alike, in steps."""
    tan_half_fov: float
    camera_yaw: float
    """From the agent's heading to the camera's axis. It and the field of view are rough."""
    camera_pitch: float = 0.0
    horizon: float = 0.0
    """The principal point's height in the picture."""
    pitch_scale: float = 1.0
    """From the pitches of the `FrameCache` to radians."""

    def mount(self) -> SE2:
        """(1,) from the agent to its camera."""
        return SE2(np.zeros(1, complex), np.array([self.camera_yaw]))


@dataclass
class Reconstruction:
    """N frames in L segments, with their poses in steps. A keyframe is an index into
    `cache.frames`, and a frame one into everything that is (N,)."""

    cache: FrameCache
    config: SurveyConfig
    front_end: FrontEnd
    odometry: Odometry
    motion: MotionModel
    poses: SE2
    """(N,)."""
    registered: Mask
    """(L,) the segments that are on the map."""
    known: bool = False
    """The poses are true ones. A stage may move them only all together."""
    renderer: Renderer | None = None
    """Once it is mapped. A stage that moves or scales the map keeps all fields in step."""
    outline: Rings | None = None
    """What an agent with momentum runs into, if mapping has found it."""
    body: BodyParams = field(default_factory=BodyParams)
    agreement: float = 0.0
    """How well the rigid segments fitted each other when they were registered, at most 1."""
    measured: Measured | None = None
    """(N,) the steps by visual odometry, if they are not fixed."""
    step_noise: StepNoise = field(default_factory=StepNoise)
    heights: Floats | None = None
    """(N,) of the camera, unless the ground is level."""

    @property
    def rigid(self) -> bool:
        """Whether steps are fixed, so that a segment moves only as a whole."""
        return isinstance(self.motion, RigidMotionModel)

    @property
    def planar(self) -> bool:
        """Whether the camera keeps its height and its pitch."""
        return self.heights is None and self.cache.pitches is None

    def pitches(self) -> Floats:
        """(N, 1), or (N, 0) if nobody looks up or down."""
        if self.cache.pitches is None:
            return np.zeros((len(self.odometry), 0))
        return self.front_end.pitch_scale * self.cache.pitches[:, None]

    @property
    def device(self) -> torch.device:
        return self.cache.frames.device

    def usable(self) -> Mask:
        """(N,) the frames of the segments that are on the map."""
        return self.registered[self.odometry.segment]

    def require_registered(self) -> None:
        if (share := self.usable().mean()) <= self.config.outliers.least_registered_share:
            raise NoSurvey(f"only {share:.0%} of the frames fit on one map")

    def cut(self, keep: Mask, broken: Mask) -> None:
        """Begin new segments at the `broken` frames (N,), and unregister those not to `keep`."""
        starts = broken | (keep != np.roll(keep, 1)) | (self.odometry.actions < 0)
        self.registered = (keep & self.usable())[starts]
        self.odometry = self.odometry.cut(starts)

    def part(self, segments: Indices) -> "Reconstruction":
        """Of some segments only, in rising order, and without keyframes."""
        chosen = np.isin(self.odometry.segment, segments)
        return replace(
            self,
            cache=self.cache.part(chosen),
            odometry=self.odometry.take(chosen),
            poses=self.poses.take(chosen),
            registered=self.registered[segments],
            measured=self.measured and Measured(*(part[chosen] for part in self.measured)),
            heights=None if self.heights is None else self.heights[chosen],
        )

    def keyframes(self, most: int | None = None) -> Tensor:
        """Those that there is anything to learn from, or an even sample of them."""
        keyframes = np.flatnonzero((self.usable() & self.odometry.fresh)[self.cache.kept])
        return torch.from_numpy(keyframes[:: 1 + len(keyframes) // most if most else 1].copy())

    def frames_in(self, keyframes: Tensor) -> Indices:
        return self.cache.kept[keyframes.numpy()]

    def poses_in(self, keyframes: Tensor) -> Floats:
        """(n, 3 or 4) as x, y, heading and any pitch."""
        frames = self.frames_in(keyframes)
        return with_pitches(self.poses.take(frames).to_array(), self.pitches()[frames])

    def pictures_in(self, keyframes: Tensor) -> Tensor:
        """uint8 (n, H, W, 3)."""
        return self.cache.frames[keyframes.to(self.device)]

    def clear_pixels(self) -> Tensor:
        """bool (H, W): those that nothing fixed to the lens hides."""
        if self.cache.overlay is None:
            return torch.ones(self.cache.frames.shape[1:3], dtype=torch.bool, device=self.device)
        return self.cache.overlay.clear().to(self.device)

    def preview(self, rows: int = ERROR_ROWS) -> Preview:
        """Of the renderer as it stands, with all columns."""
        assert self.renderer is not None
        return masked(self.renderer.preview(rows, self.renderer.size[1]), self.cache.overlay)

    def errors(self, keyframes: Tensor, preview: Preview | None = None) -> Tensor:
        """(n, w): each column's mean squared error, on a scale of -1 to 1."""
        preview = preview or self.preview()
        residuals = (
            preview.draw(preview.tensor(self.poses_in(part))) - preview.of(self.pictures_in(part))
            for part in keyframes.split(PIECE_FRAMES)
        )
        return torch.cat([each.square().mean((1, 2)) for each in residuals])

    def variance(self) -> float:
        """The mean frame's error, as `errors` measures it."""
        pictures = self.preview().of(self.pictures_in(self.keyframes(SAMPLE_FRAMES)))
        return pictures.var(0).mean().item()

    def unexplained(self) -> float:
        """The renderer's error, as a share of the mean frame's."""
        return self.errors(self.keyframes(SAMPLE_FRAMES)).mean().item() / (self.variance() + 1e-9)

    def depth(self) -> float:
        """The usual distance to what is in view, in steps."""
        scan = self.preview().scan(self.poses_in(self.keyframes(SAMPLE_FRAMES)))
        return max(1.0, float(np.median(scan.ranges)))

    def boundary_points(self) -> tuple[Floats, Floats]:
        """The positions (n, 2) that were reached, and those that obstacles kept the agent from."""
        odometry, usable = self.odometry, self.usable()
        if not self.rigid:
            return OccupancyGrid(self.poses.position[usable]).sides()
        steps = self.motion.steady().take(odometry.actions)
        blocked = usable & ~odometry.fresh & (np.abs(steps.position) > TRAVEL)
        reached = self.poses.to_array()[usable & odometry.fresh, :2]
        return _unique(reached), _unique(self.poses.compose(steps).to_array()[blocked, :2])

    def state_dict(self) -> dict[str, Any]:
        """All but the frames and the settings, as nested tensors and JSON values."""
        renderer = self.renderer and {
            "kind": self.renderer.kind,
            "spec": self.renderer.spec.model_dump(mode="json"),
            "weights": self.renderer.state_dict(),
        }
        kind = next(name for name, model in MOTION_MODELS.items() if type(self.motion) is model)
        return {
            "front_end": [self.front_end.features.state_dict(), *map(float, self.front_end[1:])],
            "odometry": [_stored(self.odometry.actions), _stored(self.odometry.moved)],
            "motion": [kind, *map(_stored, cast(tuple[Any, ...], self.motion))],
            "poses": _stored(self.poses),
            "registered": _stored(self.registered),
            "known": self.known,
            "renderer": renderer,
            "outline": self.outline and list(map(_stored, self.outline)),
            "body": self.body,
            "agreement": self.agreement,
            "measured": self.measured and list(map(_stored, self.measured)),
            "step_noise": self.step_noise,
            "heights": None if self.heights is None else _stored(self.heights),
        }

    @staticmethod
    def from_state(
        state: dict[str, Any], cache: FrameCache, config: SurveyConfig
    ) -> "Reconstruction":
        features, renderer = Features(), None
        features.load_state_dict(state["front_end"][0])
        if stored := state["renderer"]:
            with torch.random.fork_rng(devices=[]):
                renderer = build_part(stored["kind"], stored["spec"])
            renderer.load_state_dict(stored["weights"])
            renderer.to(cache.frames.device)
        (actions, moved), (kind, *parameters) = state["odometry"], state["motion"]
        return Reconstruction(
            cache,
            config,
            FrontEnd(features, *state["front_end"][1:]),
            Odometry(_restored(actions), _restored(moved), cache.action_count, cache.terms),
            MOTION_MODELS[kind](*map(_restored, parameters)),
            _restored(state["poses"]),
            _restored(state["registered"]),
            state["known"],
            renderer,
            state["outline"] and list(map(_restored, state["outline"])),
            BodyParams(*state["body"]),
            state["agreement"],
            state["measured"] and Measured(*map(_restored, state["measured"])),
            StepNoise(*state["step_noise"]),
            None if state["heights"] is None else _restored(state["heights"]),
        )


def _stored(values: SE2 | NDArray[Any]) -> Any:
    if isinstance(values, SE2):
        parts = values.position.real, values.position.imag, values.heading
        return dict(zip(("x", "y", "heading"), map(_stored, parts), strict=True))
    return torch.from_numpy(values.copy())


def _restored(stored: Any) -> Any:
    if isinstance(stored, dict):
        return SE2(stored["x"].numpy() + 1j * stored["y"].numpy(), stored["heading"].numpy())
    return stored.numpy()


def _unique(points: Floats) -> Floats:
    _, first = np.unique(points.round(4) @ np.array([1, 1j]), return_index=True)
    return points[first]
