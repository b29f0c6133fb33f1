"""The methods `vae` and `grwm`: train an autoencoder, then encode the episodes once."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone import progress
from worldclone.models import losses
from worldclone.models.autoencoder import Autoencoder, AutoencoderSpec, TemporalShape
from worldclone.models.cnn import CnnShape, to_unit
from worldclone.models.parts import Config
from worldclone.models.strips import StripShape
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.data.sampler import POOL_BYTES, Batch, Clips, Trajectory
from worldclone.training.engine.acceleration import Launch, launched
from worldclone.training.engine.distributed import distributed_context
from worldclone.training.engine.loop import Loss, Schedule, fit

# The latents and their copy for calibration then fit where the frames were.
LATENT_BYTES = POOL_BYTES // 4


class AutoencoderSettings(Config):
    """What `vae` and `grwm` share."""

    latent: PositiveInt
    features: PositiveInt
    """The numbers that the per-frame encoder gives."""
    # The defaults are those of clone formats 1 and 2, whose autoencoders can be reused.
    network: Literal["strips", "cnn"] = "cnn"
    """Which of the next two shapes is built."""
    strips: StripShape | None = None
    cnn: CnnShape
    norm: losses.Norm = "l1"
    reconstruction: PositiveFloat
    """The weight of the error in that norm, on pixels in [-1, 1]."""
    kl: NonNegativeFloat
    schedule: Schedule
    launch: Launch = "eager"


class VaeSettings(Config):
    frames: PositiveInt
    """The batch: single frames, all of them decoded."""


class GrwmSettings(Config):
    temporal: TemporalShape
    clips: int = Field(ge=2)
    clip_length: int = Field(ge=2)
    decoded: PositiveInt
    """The frames of each clip that are decoded, and that uniformity compares."""
    projection: NonNegativeInt
    """The size of the projection head's output; 0 for no head."""
    slowness: NonNegativeFloat
    uniformity: NonNegativeFloat
    pairs: Literal["all", "adjacent"]


def train_vae(
    dataset: TrainingSet, shared: AutoencoderSettings, vae: VaeSettings, device: torch.device
) -> Autoencoder:
    model = _build(dataset, shared, None).to(device)
    clips, ranks = _frame_clips(dataset, device), distributed_context()

    def forward(frames: Tensor, actions: Tensor) -> dict[str, Tensor]:
        mean, log_variance = model.posterior(frames, actions)
        return _vae_terms(model, shared, frames[:, 0], mean[:, 0], log_variance[:, 0])

    run = launched(forward, model, shared.schedule, shared.launch)

    def loss_at(step: int) -> Loss:
        frames, actions, _ = clips.draw(ranks.share(vae.frames), 1)
        return run(frames, actions)

    fit("autoencoder", model, loss_at, shared.schedule, clips=clips)
    return model


def train_grwm(
    dataset: TrainingSet, shared: AutoencoderSettings, grwm: GrwmSettings, device: torch.device
) -> Autoencoder:
    model = _build(dataset, shared, grwm.temporal)
    head = nn.Linear(shared.latent, grwm.projection) if grwm.projection else nn.Identity()
    both = nn.ModuleDict({"codec": model, "projection": head}).to(device)
    clips, ranks = _frame_clips(dataset, device), distributed_context()

    def forward(frames: Tensor, actions: Tensor, *some: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        mean, log_variance = model.posterior(frames, actions)
        chosen = (part[some].flatten(0, 1) for part in (frames, mean, log_variance))
        return _vae_terms(model, shared, *chosen), mean

    run = launched(forward, model, shared.schedule, shared.launch)

    def loss_at(step: int) -> Loss:
        batch = clips.draw(ranks.share(grwm.clips), grwm.clip_length)
        some = _spread_frames(batch, min(grwm.decoded, grwm.clip_length))
        terms, mean = run(batch.values, batch.actions, *some)
        points = F.normalize(head(mean), dim=-1)
        # Both regularisers see the clips of all processes.
        slow = losses.slowness(
            ranks.gather(points), ranks.gather(batch.valid), grwm.pairs == "adjacent"
        )
        loss = terms["loss"] + grwm.slowness * slow
        uniform = losses.uniformity(ranks.gather(points[some]))
        loss = loss + grwm.uniformity * uniform
        return terms | {"loss": loss, "slowness": slow, "uniformity": uniform}

    fit("autoencoder", both, loss_at, shared.schedule, clips=clips)
    return model


@torch.no_grad()
def encode_dataset(
    codec: Autoencoder, dataset: TrainingSet, device: torch.device
) -> list[Trajectory]:
    """The latents of every episode, or of as many, chosen at random, as `LATENT_BYTES` hold."""
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))
    moving = [index for index in order.tolist() if len(dataset.actions[index])]
    ends = np.cumsum([len(dataset.actions[index]) + 1 for index in moving])
    room = LATENT_BYTES / (codec.spec.latent * np.float32().nbytes)
    ends = ends[: np.searchsorted(ends, room) + 1]
    # One block. Small arrays that outlive each episode's large ones would pin gigabytes of heap.
    parts = np.split(np.empty((ends[-1], codec.spec.latent), np.float32), ends[:-1])
    trajectories = []
    for latents, index in zip(progress.track(parts, "encoding"), moving, strict=False):
        episode = dataset[index]
        frames, actions = (
            torch.tensor(a, device=device) for a in (episode.frames, episode.actions)
        )
        latents[:] = codec.encode(frames[None], actions[None])[0].cpu().numpy()
        trajectories.append((latents, dataset.actions[index]))
    return trajectories


def _build(
    dataset: TrainingSet, shared: AutoencoderSettings, temporal: TemporalShape | None
) -> Autoencoder:
    spec = AutoencoderSpec(
        size=dataset.size,
        actions=dataset.action_space,
        latent=shared.latent,
        features=shared.features,
        cnn=shared.strips if shared.network == "strips" and shared.strips else shared.cnn,
        temporal=temporal,
    )
    return Autoencoder(spec)


def _frame_clips(dataset: TrainingSet, device: torch.device) -> Clips:
    lengths = [len(actions) + 1 for actions in dataset.actions]
    return Clips(lambda index: (dataset[index].frames, dataset.actions[index]), lengths, device)


def _spread_frames(batch: Batch, count: int) -> tuple[Tensor, Tensor]:
    """An index (B, count) of frames that lie evenly over each clip, at a random phase."""
    clips, device = len(batch.valid), batch.valid.device
    shares = (torch.arange(count, device=device) + torch.rand(clips, 1, device=device)) / count
    lengths = batch.valid.sum(1, keepdim=True)
    times = (shares * lengths).long().minimum(lengths - 1)
    return torch.arange(clips, device=device)[:, None], times


def _vae_terms(
    model: Autoencoder,
    shared: AutoencoderSettings,
    frames: Tensor,
    mean: Tensor,
    log_variance: Tensor,
) -> dict[str, Tensor]:
    """uint8 (N, H, W, 3), (N, D), (N, D) → the `loss` L_recon + β L_KL, and its two terms."""
    sample = mean + torch.randn_like(mean) * (log_variance / 2).exp()
    reconstruction = losses.reconstruction(model.decoder(sample), to_unit(frames), shared.norm)
    kl = losses.kl(mean, log_variance)
    loss = shared.reconstruction * reconstruction + shared.kl * kl
    return {"loss": loss, "reconstruction": reconstruction.detach(), "kl": kl.detach()}
