"""A learned world: encoder, dynamics and decoder behind one interface, and its file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, PositiveInt
from safetensors import SafetensorError
from torch import Tensor, nn

from worldclone import clonefile
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.data.frames import fit_size, resize
from worldclone.models.devices import Device, choose_device, float32_by_default
from worldclone.models.parts import Codec, Config, Dynamics, Part, State, build_part

FILE_NAME = "clone.safetensors"
START_TENSORS = ("starts.latents", "starts.actions")


class CloneInfo(Config):
    """How a clone was made."""

    method: str
    dynamics: str
    size: tuple[PositiveInt, PositiveInt]
    actions: list[int]
    """The action numbers that the data held, in rising order. Empty for continuous actions."""
    action_names: list[str] = Field(default_factory=list)
    """Of actions 0, 1, …, where the data named them."""
    action_shape: tuple[PositiveInt, ...] = ()
    """(K,) for continuous actions: every array of actions then has a last axis of K floats."""
    action_bounds: list[tuple[float, float]] = Field(default_factory=list)
    """The least and the greatest value that the data held, for each of those K parts."""
    action_effects: dict[str, list[float]] = Field(default_factory=dict)
    """How each action, or each part, moves the picture: its slide, rise, zoom and change."""
    source: dict[str, Any] = Field(default_factory=dict)
    """How the recording was made."""
    preset: str
    seed: int
    settings: dict[str, Any]
    episodes: list[str]
    """The fingerprints of the episodes that training saw."""
    origins: list[str] = Field(default_factory=list)
    """Those of what `import` made these episodes from."""
    held_out: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """Some of `episodes` → the frame from which they only served to check the clone."""
    notes: dict[str, Any] = Field(default_factory=dict)
    """What training found: the grade, why `auto` chose its method, and the survey's figures."""


class Starts(NamedTuple):
    """K short clips of the training walks, from which a clone can begin without frames."""

    latents: Tensor
    """(K, C, D)."""
    actions: Tensor
    """(K, C-1) indices, or vectors."""


@dataclass(frozen=True, eq=False)
class CloneState:
    """Where B walkers are. Stepping never changes a state, so it can be kept and branched."""

    tensors: State
    owner: str
    """Names the weights of the clone that made it. No other clone can take it on."""
    confidence: Floats | None = None
    """(B,) as `Clone.confidence`, in a state that comes straight from `start` or `candidates`."""
    clips: NDArray[np.int64] | None = None
    """(B,) in a state that comes straight from `candidates`: the clip that each walker fits."""

    @property
    def latent(self) -> Floats:
        """(B, D)."""
        return self.tensors["latent"].cpu().numpy().copy()

    def __len__(self) -> int:
        return len(self.tensors["latent"])

    def __getitem__(self, rows: Any) -> "CloneState":
        """The chosen walkers, by a number, slice, mask or list of numbers (repeats allowed)."""
        index = torch.as_tensor(np.atleast_1d(np.arange(len(self))[rows]))
        return CloneState({name: value[index] for name, value in self.tensors.items()}, self.owner)

    @staticmethod
    def join(states: Sequence["CloneState"]) -> "CloneState":
        """The walkers of several states of one clone, one after another."""
        if len(owners := {state.owner for state in states}) != 1:
            raise InputError("states", f"they are of {len(owners)} clones", "Give those of one.")
        joined = {name: torch.cat([s.tensors[name] for s in states]) for name in states[0].tensors}
        return CloneState(joined, states[0].owner)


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
        self._known = np.array(info.actions)
        self.to(device)

    @torch.inference_mode(False)
    def to(self, device: Device) -> "Clone":
        self.device = choose_device(device)
        self._parts.to(self.device)
        return self

    def rollout(self, frames: ArrayLike, actions: ArrayLike, seed: int = 0) -> Frames:
        """(B, C, H, W, 3), (B, C-1+N) → the N frames that follow, (B, N, H, W, 3)."""
        frames, actions = np.asarray(frames), np.asarray(actions)
        batch, context = self._check_frames(frames)
        if actions.ndim < 2 or len(actions) != batch or actions.shape[1] < context - 1:
            raise InputError(
                "actions",
                f"the shape is {actions.shape}, for {batch}×{context} frames",
                f"Give ({batch}, {context - 1} + N): those between the frames, then N more.",
            )
        state = self.start(frames, actions[:, : context - 1], seed)
        latents, _ = self.run(state, actions[:, context - 1 :])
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
        return self._begin(*self.codec.context(pictures, indices), indices, seed)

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
        return CloneState(self.dynamics.start(latents, actions, seed), self._digest)

    @torch.inference_mode()
    @float32_by_default()
    def step(self, state: CloneState, actions: ArrayLike) -> CloneState:
        """(B,) → the state one step later."""
        tensors = self.dynamics.step(self._own(state), self._indices(actions, (len(state),)))
        return CloneState(tensors, self._digest)

    @torch.inference_mode()
    @float32_by_default()
    def run(self, state: CloneState, actions: ArrayLike) -> tuple[Floats, CloneState]:
        """(B, N) → the N next latents (B, N, D), and the last state. Draws no frames."""
        steps = np.shape(actions)[1] if np.ndim(actions) > 1 else 1
        tensors, indices = self._own(state), self._indices(actions, (len(state), steps))
        if not steps:
            return state.latent[:, None][:, :0], state
        latents, tensors = self.dynamics.run(tensors, indices)
        return latents.cpu().numpy(), CloneState(tensors, self._digest)

    @torch.inference_mode()
    def decode(self, latents: CloneState | ArrayLike) -> Frames:
        """A state, or latents (..., D) → frames (..., H, W, 3) at the clone's own size."""
        if isinstance(latents, CloneState):
            values = self._own(latents)["latent"]
        else:
            values = torch.tensor(np.ascontiguousarray(latents, np.float32), device=self.device)
            width = values.shape[-1] if self.starts is None else self.starts.latents.shape[-1]
            if values.shape[-1] != width or not values.isfinite().all():
                raise InputError(
                    "latents",
                    f"they have shape {tuple(values.shape)}, or are not finite",
                    f"Give finite numbers of shape (..., {width}).",
                )
        shape = (*values.shape[:-1], *self.info.size, 3)
        if not values.numel():
            return np.empty(shape, np.uint8)
        return self.codec.decode(values.reshape(-1, values.shape[-1])).cpu().numpy().reshape(shape)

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
        confidence = None if sure is None else sure.cpu().numpy()
        return CloneState(self.dynamics.start(latents, indices, seed), self._digest, confidence)

    def _context(self, frames: ArrayLike, actions: ArrayLike) -> tuple[Tensor, Tensor]:
        frames = np.asarray(frames)
        batch, context = self._check_frames(frames)
        pictures = torch.from_numpy(resize(frames, self.info.size).copy()).to(self.device)
        return pictures, self._indices(actions, (batch, context - 1))

    def _check_frames(self, frames: Frames) -> tuple[int, int]:
        size = self.info.size
        if not (
            frames.dtype == np.uint8
            and frames.ndim == 5
            and frames.size
            and frames.shape[4] == 3
            and fit_size(frames.shape[2:4], max(size)) == size
        ):
            raise InputError(
                "frames",
                f"they are {frames.dtype} of shape {frames.shape}",
                f"Give uint8 of shape (batch, frames, {size[0]}, {size[1]}, 3), or of that aspect.",
            )
        return frames.shape[0], frames.shape[1]

    def _indices(self, actions: ArrayLike, shape: tuple[int, ...]) -> Tensor:
        actions = np.asarray(actions)
        if self.info.action_shape:
            return self._vectors(actions, shape + self.info.action_shape)
        if actions.shape != shape or (actions.size and actions.dtype.kind not in "iu"):
            raise InputError(
                "actions",
                f"they are {actions.dtype} of shape {actions.shape}",
                f"Give integers of shape {shape}.",
            )
        indices = np.searchsorted(self._known[:-1], actions)
        unknown = self._known[indices] != actions
        if unknown.any():
            raise InputError(
                "actions",
                f"the clone never saw action {actions[unknown][0]}",
                f"Use {self.info.actions}, or train on data that has it.",
            )
        return torch.from_numpy(indices).to(self.device)

    def _vectors(self, actions: Actions, shape: tuple[int, ...]) -> Tensor:
        numbers = actions.shape == shape and actions.dtype.kind in "fiu"
        if not (numbers and (np.abs(actions) <= np.finfo(np.float32).max).all()):
            raise InputError(
                "actions",
                f"they are {actions.dtype} of shape {actions.shape}",
                f"Give finite floats of shape {shape}.",
            )
        return torch.from_numpy(actions.astype(np.float32, order="C")).to(self.device)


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
