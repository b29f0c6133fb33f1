"""What every method provides: an encoder and a decoder (together a codec), and dynamics."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar, Generic, TypeVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from worldclone.models.devices import float32_by_default
from worldclone.models.graphs import graphed

State = dict[str, Tensor]
"""All that dynamics remember. Every tensor has the batch first; `state["latent"]` is (B, D)."""

T = TypeVar("T")

# The names are stored in clone files, so they never change.
PARTS = {
    "autoencoder": "models.autoencoder.Autoencoder",
    "diffusion": "models.diffusion.DiffusionDynamics",
    "direct": "models.direct.DirectDynamics",
    "pose": "survey.codec.PoseCodec",
    "pose-with-momentum": "survey.momentum_codec.MomentumCodec",
    "pose-on-track": "survey.track_codec.TrackCodec",
    "walls": "models.scene.wall_renderer.WallRenderer",
    "voxels": "models.scene.voxels.renderer.VoxelRenderer",
    "views": "models.scene.stored_views.StoredViews",
    "motion": "models.motion.MotionDynamics",
    "momentum": "models.momentum.MomentumDynamics",
    "track": "models.track.TrackDynamics",
}


class Config(BaseModel):
    """Settings and shapes: immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Kept(Generic[T]):
    """Something worked out from a tensor or a module's tensors, kept until they change or move."""

    def __init__(self) -> None:
        self.value: T | None = None
        self._stamp: list[tuple[int, int]] = []

    def get(self, source: Tensor | nn.Module, make: Callable[[], T]) -> T:
        if isinstance(source, Tensor):
            tensors = [source]
        else:
            tensors = [*source.parameters(), *source.buffers()]
        stamp = [(x.data_ptr(), x._version) for x in tensors]
        if self.value is None or stamp != self._stamp:
            self.value, self._stamp = make(), stamp
        return self.value


class Part(nn.Module):
    """A network that its spec and its `state_dict` rebuild."""

    kind: ClassVar[str]
    Spec: ClassVar[type[Config]]

    def __init__(self, spec: Any) -> None:
        super().__init__()
        self.spec = spec

    def prepare_export(self) -> None:
        """Work out what a traced graph needs as constants, and running on a CPU does not."""


class Codec(Part, ABC):
    """The encoder and the decoder, which are trained together. Actions are indices from 0."""

    @abstractmethod
    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        """uint8 (B, C, H, W, 3), (B, C-1) → (B, C, D). Latent t depends on frames up to t."""

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor:
        """(N, D) → uint8 (N, H, W, 3), for any N in bounded memory."""

    def context(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor | None]:
        """As `encode`, to start a rollout: (B, C, D) latents, which may use all C frames.

        Also the confidence (B,) in the last latent, from 0 to 1, where the encoder has one.
        """
        return self.encode(frames, actions), None

    def candidates(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor | None]:
        """As `context`, for one clip (C, H, W, 3), (C-1,): a row for each place that it fits."""
        return self.context(frames[None], actions[None])


class Dynamics(Part, ABC):
    """State and action → next state. A state is never changed in place."""

    @abstractmethod
    def start(self, latents: Tensor, actions: Tensor, seed: int) -> State:
        """(B, C, D), (B, C-1) → the state at the last latent. `seed` fixes any later noise."""

    @abstractmethod
    def step(self, state: State, action: Tensor) -> State:
        """(B,) → the next state."""

    def run(self, state: State, actions: Tensor) -> tuple[Tensor, State]:
        """(B, N) → the N next latents (B, N, D), and the last state."""
        latents = []
        for action in actions.unbind(1):
            state = self.step(state, action)
            latents.append(state["latent"])
        return torch.stack(latents, 1), state

    def use_cuda_graphs(self) -> None:
        """From now on, launch each step on a CUDA device as one graph. Others are not affected."""
        self.step = graphed(self.step, self)  # type: ignore[method-assign, assignment]


@float32_by_default()
def build_part(kind: str, spec: dict[str, Any]) -> Any:
    """An untrained part, from what a clone file says of it."""
    module, name = PARTS[kind].rsplit(".", 1)
    part: type[Part] = getattr(import_module(f"worldclone.{module}"), name)
    return part(part.Spec.model_validate(spec))
