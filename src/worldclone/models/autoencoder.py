"""The codec of `vae` and `grwm` (section 5.1): z_t = E(o_{t-k}, …, o_t) and ô_t = D(z_t)."""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from worldclone.models.actions import ActionSpace, action_embedding, pad_steps
from worldclone.models.attention import Block, LagBias, TransformerShape, causal_lags
from worldclone.models.cnn import CnnShape, FrameDecoder, FrameEncoder
from worldclone.models.parts import Codec, Config
from worldclone.models.strips import StripDecoder, StripEncoder, StripShape

# These bound the memory of encoding and decoding, whatever the number of frames.
CHUNK_VALUES = 1 << 22
CHUNK_STEPS = 128

LOG_VARIANCE_RANGE = (-20.0, 10.0)
# The posterior starts narrow, so that the decoder hears the encoder from the first step.
INITIAL_LOG_VARIANCE = -6.0
# At first an action weighs about as much in a token as the frame does.
ACTION_GAIN = 0.3


class TemporalShape(TransformerShape):
    sees_actions: bool
    """Whether each frame's token also holds the action that led into it."""


class AutoencoderSpec(Config):
    size: tuple[PositiveInt, PositiveInt]
    actions: ActionSpace
    latent: PositiveInt
    features: PositiveInt
    cnn: CnnShape | StripShape
    """The per-frame networks."""
    temporal: TemporalShape | None
    """None for the per-frame VAE."""


class TemporalEncoder(nn.Module):
    """The causal sliding-window transformer over the features of each frame."""

    def __init__(self, shape: TemporalShape, features: int, actions: ActionSpace) -> None:
        super().__init__()
        self.reach = shape.layers * (shape.window - 1)
        self.embed = nn.Linear(features, shape.width)
        self.action = action_embedding(actions, shape.width) if shape.sees_actions else None
        self.bias = LagBias(shape)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """(B, L, F), (B, L-1) → (B, L, width). Step t depends on steps t - reach to t."""
        tokens = self.embed(features)
        if self.action is not None:
            # Index 0, or NaN, stands for the unknown action before the first frame.
            actions, unknown = (actions, torch.nan) if actions.ndim == 3 else (actions + 1, 0)
            into = self.action(pad_steps(actions, 1, 0, unknown))
            tokens = tokens + ACTION_GAIN * into.to(tokens.dtype)
        pieces = []
        for start in range(0, tokens.shape[1], CHUNK_STEPS):
            first = max(0, start - self.reach)
            piece = tokens[:, first : start + CHUNK_STEPS]
            biases = self.bias(causal_lags(piece.shape[1], piece.device))
            for block, bias in zip(self.blocks, biases, strict=True):
                piece, _ = block(piece, bias)
            pieces.append(piece[:, start - first :])
        return torch.cat(pieces, 1)


class Autoencoder(Codec):
    kind = "autoencoder"
    Spec = AutoencoderSpec

    def __init__(self, spec: AutoencoderSpec) -> None:
        super().__init__(spec)
        cnn, shape = spec.cnn, spec.temporal
        self.encoder: nn.Module
        self.decoder: nn.Module
        if isinstance(cnn, StripShape):
            self.encoder = StripEncoder(cnn, spec.size, spec.features)
            self.decoder = StripDecoder(cnn, spec.size, spec.latent)
            activations = cnn.drawn * cnn.basis
        else:
            self.encoder = FrameEncoder(cnn, spec.size, spec.features)
            self.decoder = FrameDecoder(cnn, spec.size, spec.latent)
            activations = cnn.channels[0] * cnn.grid**2
        self.temporal = TemporalEncoder(shape, spec.features, spec.actions) if shape else None
        self.head = nn.Linear(shape.width if shape else spec.features, 2 * spec.latent)
        self.chunk = max(1, CHUNK_VALUES // (3 * math.prod(spec.size) + activations))

    def posterior(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 (B, L, H, W, 3), (B, L-1) → the mean and the log-variance, each (B, L, D)."""
        flat = frames.flatten(0, 1)
        # Training keeps every activation anyway, so chunks would only slow it.
        parts = [flat] if self.training else flat.split(self.chunk)
        features = torch.cat([self.encoder(part) for part in parts]).unflatten(0, frames.shape[:2])
        if self.temporal is not None:
            features = self.temporal(features, actions)
        if isinstance(self.spec.cnn, StripShape):  # whose features are a residual stream
            features = F.layer_norm(features, features.shape[-1:])
        mean, log_variance = self.head(features).float().chunk(2, -1)
        return mean, (log_variance + INITIAL_LOG_VARIANCE).clamp(*LOG_VARIANCE_RANGE)

    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        return self.posterior(frames, actions)[0]

    def decode(self, latents: Tensor) -> Tensor:
        return torch.cat([_to_bytes(self.decoder(part)) for part in latents.split(self.chunk)])


def _to_bytes(frames: Tensor) -> Tensor:
    return (frames + 1).mul_(127.5).round_().clamp_(0, 255).to(torch.uint8)
