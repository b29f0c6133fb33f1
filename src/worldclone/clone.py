"""A learned world: encoder, dynamics and decoder behind one interface, and its file."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from torch import Tensor, nn

from worldclone import clonefile
from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.data.frames import resize
from worldclone.models.devices import Device, choose_device, float32_by_default
from worldclone.models.motion import MapDynamics
from worldclone.models.parts import Codec, Dynamics, Part, State, build_part
from worldclone.simulation import history, inputs
from worldclone.simulation.alignment import as_points
from worldclone.simulation.ground import Ground, OccupancyGrid
from worldclone.simulation.info import CloneInfo
from worldclone.simulation.observing import SURE, Observer, PoseObserver
from worldclone.simulation.state import CloneState
from worldclone.survey.codec import PoseCodec

__all__ = ["FILE_NAME", "Clone", "CloneInfo", "CloneState", "Starts", "clone_file", "load"]

FILE_NAME = "clone.safetensors"
CLIP_AXES = ("batch", "frames")
START_TENSORS = ("starts.latents", "starts.actions")


class Starts(NamedTuple):
    """K short clips of the training walks, from which a clone can begin without frames."""

    latents: Tensor
    """(K, C, D)."""
    actions: Tensor
    """(K, C-1) indices, or vectors."""


class Clone:
    """NumPy in and out. Frames are uint8 (..., H, W, 3); actions are the data's own numbers."""

    def __init__(
        self,
        codec: Codec,
        dynamics: Dynamics,
        info: CloneInfo,
        starts: Starts | None = None,
        device: Device = None,
    ) -> None:
        self.codec, self.dynamics, self.info, self.starts = codec, dynamics, info, starts
        self._parts = nn.ModuleDict({"codec": codec, "dynamics": dynamics}).eval()
        self._parts.requires_grad_(False)
        self.file: Path | None = None
        """Where it was loaded from, or where `train` wrote it."""
        self.to(device)

    @torch.inference_mode(False)
    def to(self, device: Device) -> "Clone":
        self.device = choose_device(device)
        self._parts.to(self.device)
        kind = PoseObserver if isinstance(self.codec, PoseCodec) else Observer
        self._observer = kind(self.codec, self.dynamics, self._no_actions(1))
        return self

    def rollout(self, frames: ArrayLike, actions: ArrayLike, seed: int = 0) -> Frames:
        """(B, C, H, W, 3), (B, C-1+N) → the N frames that follow, (B, N, H, W, 3)."""
        frames, actions = inputs.checked_frames(self.info, frames, CLIP_AXES), np.asarray(actions)
        batch, context = frames.shape[:2]
        if actions.ndim < 2 or len(actions) != batch or actions.shape[1] < context - 1:
            raise InputError(
                "actions",
                f"the shape is {actions.shape}, for {batch}×{context} frames",
                f"Give ({batch}, {context - 1} + N): those between the frames, then N more.",
            )
        state = self.start(frames, actions[:, : context - 1], seed)
        latents, _ = self.run(state.bare(), actions[:, context - 1 :])
        return resize(self.decode(latents), frames.shape[2:4])

    @torch.inference_mode()
    def encode(self, frames: ArrayLike, actions: ArrayLike) -> Floats:
        """(B, C, H, W, 3), (B, C-1) → (B, C, D). Latent t depends on frames up to t."""
        return self.codec.encode(*self._context(frames, actions)).cpu().numpy()

    @torch.inference_mode()
    def confidence(self, frames: ArrayLike, actions: ArrayLike) -> Floats | None:
        """(B,) from 0 to 1: how sure the encoder is of the last pose. None for latent methods."""
        return self.start(frames, actions).confidence

    @torch.inference_mode()
    def start(self, frames: ArrayLike, actions: ArrayLike, seed: int = 0) -> CloneState:
        """(B, C, H, W, 3), (B, C-1) → the state at the last frame."""
        pictures, indices = self._context(frames, actions)
        latents, sure = self.codec.context(pictures, indices)
        state = self._begin(latents, sure, indices, seed)
        doubted = (
            np.zeros(len(state), bool) if state.confidence is None else state.confidence < SURE
        )
        seen = latents.cpu().numpy(), indices.cpu().numpy(), pictures.cpu().numpy()
        return replace(state, histories=history.begun(*seen, doubted))

    @torch.inference_mode()
    def candidates(self, frames: ArrayLike, actions: ArrayLike, seed: int = 0) -> CloneState:
        """As `start`, but with a walker at each place that a clip fits: clip by clip, best first.

        One clip may also come without its batch axis.
        """
        if np.ndim(frames) == 4:
            frames, actions = np.asarray(frames)[None], np.asarray(actions)[None]
        pictures, indices = self._context(frames, actions)
        latents, sure = zip(*map(self.codec.candidates, pictures, indices), strict=True)
        clips = np.repeat(np.arange(len(latents)), [len(places) for places in latents])
        confidence = None if sure[0] is None else torch.cat(sure)
        return replace(
            self._begin(torch.cat(latents), confidence, indices[clips], seed), clips=clips
        )

    @torch.inference_mode()
    def spawn(self, count: int = 1, seed: int = 0) -> CloneState:
        """`count` walkers at places that training saw, drawn at random. Needs no frames."""
        require_whole("count", count, 1)
        require_whole("seed", seed, 0)
        if self.starts is None:
            raise InputError(self, "it holds no start states", "Give frames, or train it again.")
        rows = np.random.default_rng(seed).integers(len(self.starts.latents), size=count)
        latents, actions = (part[rows].to(self.device) for part in self.starts)
        return self._begin(latents, None, actions, seed)

    @torch.inference_mode()
    def place(self, poses: ArrayLike) -> CloneState:
        """(B, 3) as `pose` gives them → walkers at rest there, who look level.

        A pose off the map is refused.
        """
        ground, poses = self.ground("place"), inputs.checked_poses(poses)
        latents = self.info.axes.latents(poses)
        for row in np.flatnonzero(~ground.holds(as_points(latents))):
            raise InputError(
                "poses",
                "pose {} at ({:.4g}, {:.4g}) is off the map".format(row, *poses[row]),
                "Give one on the free cells of `clone.map()`.",
            )
        latents = np.pad(latents, ((0, 0), (0, int(self.dynamics.spec.pitch is not None))))
        start = torch.tensor(latents[:, None], dtype=torch.float32, device=self.device)
        return self._begin(start, None, self._no_actions(len(poses)), 0)

    @torch.inference_mode()
    @float32_by_default()
    def step(self, state: CloneState, actions: ArrayLike) -> CloneState:
        """(B,) → the state one step later."""
        tensors, indices = self._own(state), self._indices(actions, (len(state),))
        return self._walk(state, tensors, indices[:, None])[1]

    @torch.inference_mode()
    @float32_by_default()
    def run(self, state: CloneState, actions: ArrayLike) -> tuple[Floats, CloneState]:
        """(B, N) → the N next latents (B, N, D), and the last state. Draws no frames."""
        steps = np.shape(actions)[1] if np.ndim(actions) > 1 else 1
        tensors, indices = self._own(state), self._indices(actions, (len(state), steps))
        if not steps:
            return state.latent[:, None][:, :0], state
        latents, state = self._walk(state, tensors, indices)
        return latents.cpu().numpy().copy(), state

    @torch.inference_mode()
    @float32_by_default()
    def observe(self, state: CloneState, frames: ArrayLike) -> CloneState:
        """Correct a state from the real frames (B, H, W, 3) of its own moment."""
        tensors = self._own(state)
        frames = inputs.checked_frames(self.info, frames, (len(state),))
        return self._observer.observe(
            replace(state, tensors=tensors), resize(frames, self.info.size).copy()
        )

    @torch.inference_mode()
    def decode(self, latents: CloneState | ArrayLike, size: int | None = None) -> Frames:
        """A state, or latents (..., D) → frames (..., H, W, 3).

        They have the clone's own size. A clone with a pose draws them at any longer side `size`.
        """
        values, drawn = self._latents(latents), inputs.drawn_size(self.info, size)
        shape, flat = (*values.shape[:-1], *drawn, 3), values.reshape(-1, values.shape[-1])
        if not values.numel():
            return np.empty(shape, np.uint8)
        if drawn == self.info.size:
            return self.codec.decode(flat).cpu().numpy().reshape(shape)
        return self._posed("another size").decode(flat, drawn).cpu().numpy().reshape(shape)

    @torch.inference_mode()
    def depth(self, latents: CloneState | ArrayLike, size: int | None = None) -> Floats:
        """As `decode` → float32 (..., H, W) along the camera's axis, in the unit of `pose`."""
        codec, values = self._posed("depth"), self._latents(latents)
        drawn = inputs.drawn_size(self.info, size)
        if not values.numel():
            return np.empty((*values.shape[:-1], *drawn), np.float32)
        depths = codec.depth(values.reshape(-1, values.shape[-1]), drawn) * self.info.axes.scale
        return depths.cpu().numpy().reshape(*values.shape[:-1], *drawn)

    def pose(self, latents: CloneState | ArrayLike) -> Floats:
        """A state, or latents (..., D) → (..., 3): x, y and the heading, in `info.axes`."""
        self._posed("pose")
        return self.info.axes.poses(self._latents(latents).cpu().numpy())

    def map(self) -> OccupancyGrid:
        """Where a walker may stand, in the axes of `pose`."""
        return self.ground("map").grid(self.info.axes)

    def ground(self, purpose: str) -> Ground:
        """The map in steps. `purpose` names what is refused to a clone without one."""
        self._posed(purpose)
        if self._ground is None:
            raise InputError(
                self,
                f"{purpose} needs a map, and {self.info.dynamics} dynamics keep none",
                "Train with --dynamics motion.",
            )
        return self._ground

    def save(self, path: PathLike) -> None:
        """Write the self-contained file. An existing one is never replaced."""
        header = {"info": self.info.model_dump(mode="json")}
        for name, part in (("codec", self.codec), ("dynamics", self.dynamics)):
            header[name] = {"kind": part.kind, "spec": part.spec.model_dump(mode="json")}
        clonefile.write(user_path(path), header, self._tensors())

    def __repr__(self) -> str:
        info = self.info
        return f"Clone({info.method}, {info.dynamics}, {info.size[0]}×{info.size[1]})"

    def _tensors(self) -> dict[str, Tensor]:
        starts = dict(zip(START_TENSORS, self.starts or (), strict=False))
        return self._parts.state_dict() | starts

    @cached_property
    def _digest(self) -> str:
        return clonefile.weights_digest(self._tensors())

    @cached_property
    def _ground(self) -> Ground | None:
        return Ground(self.dynamics) if isinstance(self.dynamics, MapDynamics) else None

    def _posed(self, purpose: str) -> PoseCodec:
        if not isinstance(self.codec, PoseCodec):
            raise InputError(
                self,
                f"{purpose} needs a state that is a pose, and {self.info.method} has a latent",
                "Train with --method survey or oracle.",
            )
        return self.codec

    def _latents(self, latents: CloneState | ArrayLike) -> Tensor:
        if isinstance(latents, CloneState):
            return self._own(latents)["latent"]
        values = torch.tensor(np.ascontiguousarray(latents, np.float32), device=self.device)
        width = values.shape[-1] if self.starts is None else self.starts.latents.shape[-1]
        if values.shape[-1] != width or not values.isfinite().all():
            raise InputError(
                "latents",
                f"they have shape {tuple(values.shape)}, or are not finite",
                f"Give finite numbers of shape (..., {width}).",
            )
        return values

    def _own(self, state: CloneState) -> State:
        """The tensors of one of this clone's states, on its present device."""
        if not isinstance(state, CloneState) or state.owner != self._digest:
            other = isinstance(state, CloneState)
            raise InputError(
                "state",
                "it belongs to another clone" if other else f"it is a {type(state).__name__}",
                "Give one from this clone's `start`, `spawn`, `step` or `run`.",
            )
        return {name: value.to(self.device) for name, value in state.tensors.items()}

    def _begin(
        self, latents: Tensor, sure: Tensor | None, indices: Tensor, seed: int
    ) -> CloneState:
        """Walkers that are put on a map without frames are sure of their place."""
        tensors, count = self.dynamics.start(latents, indices, seed), len(latents)
        confidence = None if sure is None else sure.cpu().numpy()
        if not isinstance(self.dynamics, MapDynamics):
            return CloneState(tensors, self._digest, confidence)
        confidence = np.ones(count, np.float32) if confidence is None else confidence
        return CloneState(tensors, self._digest, confidence, np.zeros(count, bool))

    def _walk(
        self, state: CloneState, tensors: State, indices: Tensor
    ) -> tuple[Tensor, CloneState]:
        """Take steps (B, N), and carry on what `state` holds besides its `tensors`."""
        confidence = collided = histories = None
        if state.confidence is None or self._ground is None:
            latents, tensors = self.dynamics.run(tensors, indices)
        else:
            steps = list(accumulate(indices.unbind(1), self.dynamics.step, initial=tensors))
            path, aims = (torch.stack([s[name] for s in steps], 1) for name in ("latent", "aim"))
            latents, tensors = path[:, 1:], steps[-1]
            kept, collided = self._ground.judge(
                path.cpu().numpy(), aims.cpu().numpy()[:, 1:], "velocity" in tensors
            )
            confidence = (state.confidence * kept).astype(np.float32)
        if state.histories is not None:
            histories = history.advanced(
                state.histories, latents.cpu().numpy(), indices.cpu().numpy()
            )
        return latents, CloneState(tensors, self._digest, confidence, collided, None, histories)

    def _context(self, frames: ArrayLike, actions: ArrayLike) -> tuple[Tensor, Tensor]:
        frames = inputs.checked_frames(self.info, frames, CLIP_AXES)
        pictures = torch.from_numpy(resize(frames, self.info.size).copy()).to(self.device)
        return pictures, self._indices(actions, (len(frames), frames.shape[1] - 1))

    def _indices(self, actions: ArrayLike, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(inputs.action_indices(self.info, actions, shape)).to(self.device)

    def _no_actions(self, count: int) -> Tensor:
        return self._indices(np.zeros((count, 0, *self.info.action_shape), int), (count, 0))


def clone_file(path: PathLike) -> Path:
    """The file of a clone that is named by its file or its folder."""
    path = user_path(path)
    return path / FILE_NAME if path.is_dir() else path


# Weights that are made in inference mode keep no version, by which `Kept` notices changes.
@torch.inference_mode(False)
def load(path: PathLike, device: Device = None) -> Clone:
    """Open a clone from its file or its folder."""
    file = clone_file(path)
    if not file.is_file():
        raise InputError(file, "there is no such clone", "Make one with `worldclone train`.")
    try:
        header, tensors, digest = clonefile.read(file)
        clips = [tensors.pop(name) for name in START_TENSORS if name in tensors]
        starts = Starts(*clips) if clips else None
        # Building a network draws random weights, which must not disturb the caller's seed.
        with torch.random.fork_rng(devices=[]):
            parts = {name: build_part(**header[name]) for name in ("codec", "dynamics")}
        nn.ModuleDict(parts).load_state_dict(tensors)
        info = CloneInfo.model_validate(header["info"])
        _check_actions(info, parts.values(), starts)
    except InputError:
        raise
    except (SafetensorError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            file,
            f"it is damaged, or not a clone ({str(error).partition(chr(10))[0]})",
            "Copy it again, or make one with `worldclone train`.",
        ) from error
    clone = Clone(parts["codec"], parts["dynamics"], info, starts, device)
    clone.file = file
    clone._digest = digest  # which need not be worked out twice
    return clone


def _check_actions(info: CloneInfo, parts: Iterable[Part], starts: Starts | None) -> None:
    """Discrete actions index the parts' tables."""
    if count := len(info.actions):
        if any(getattr(part.spec, "actions", count) != count for part in parts):
            raise ValueError("its parts have other actions")
        if starts and ((starts.actions < 0) | (starts.actions >= count)).any():
            raise ValueError("its start states have unknown actions")
