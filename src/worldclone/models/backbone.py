"""What all latent dynamics share: a causal transformer with one token a frame, and its cache."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from worldclone.models.actions import ActionSpace, action_embedding, unknown_action
from worldclone.models.attention import Block, LagBias, TransformerShape, causal_lags, zeroed
from worldclone.models.parts import Config, Dynamics, State

# A latent dimension that never varies must not be divided by zero.
MIN_SPREAD = 1e-4
HIGHEST_FREQUENCY = 32.0
"""Radians for each standard deviation of a latent. The lowest is 1."""


class BackboneShape(TransformerShape):
    condition: PositiveInt
    """The width of the action and noise-level embeddings."""
    fourier: NonNegativeInt = 0
    """The Fourier features of each latent."""


class BackboneSpec(Config):
    shape: BackboneShape
    latent: PositiveInt
    actions: ActionSpace


class FourierFeatures(nn.Module):
    """Sines along random pairs of a latent's dimensions (Tancik et al., 2020), as a token's share.

    With them a small network can tell near latents apart, such as a free step from a blocked one.
    """

    pairs: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, latent: int, count: int, width: int) -> None:
        super().__init__()
        directions = F.normalize(torch.randn(2, count), dim=0)
        self.register_buffer("pairs", torch.randint(latent, (2 * count,)))
        self.register_buffer("frequencies", directions * HIGHEST_FREQUENCY ** torch.rand(count))
        self.register_buffer("phases", 2 * torch.pi * torch.rand(count))
        self.embed = zeroed(nn.Linear(count, width, bias=False))

    def forward(self, inputs: Tensor) -> Tensor:
        """(..., D or more), with the latent first → (..., width)."""
        # No matrix product: mixed precision would round the angles.
        chosen = inputs.index_select(-1, self.pairs).unflatten(-1, (2, -1))
        return self.embed(((chosen * self.frequencies).sum(-2) + self.phases).sin())


class LatentDynamics(Dynamics):
    """Works on latents that are standardised per dimension; states hold them as they were.

    A state's `cache` holds the keys and values of the last window - 1 tokens, oldest first, and
    `vacant` is -inf for the slots that no token has filled yet. So all states have one shape.
    """

    mean: Tensor
    spread: Tensor
    stride: Tensor

    def __init__(self, spec: BackboneSpec, inputs: int, outputs: int) -> None:
        super().__init__(spec)
        shape = spec.shape
        self.embed = nn.Linear(inputs, shape.width)
        self.action = action_embedding(spec.actions, shape.condition)
        self.unknown_action = unknown_action(spec.actions)
        self.modulate = nn.Linear(shape.condition, (1 + 2 * shape.layers) * shape.width)
        nn.init.ones_(self.modulate.bias[shape.width :])
        self.bias = LagBias(shape)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.head = zeroed(nn.Linear(shape.width, outputs))
        self.fourier = (
            FourierFeatures(spec.latent, shape.fourier, shape.width) if shape.fourier else None
        )
        self.register_buffer("mean", torch.zeros(spec.latent))
        self.register_buffer("spread", torch.ones(spec.latent))
        self.register_buffer("stride", torch.ones(spec.latent))

    def calibrate(self, latents: Tensor, changes: Tensor) -> None:
        """Measure latents (N, D), and their typical change in one step from `changes` (M, D)."""
        self.mean.copy_(latents.mean(0))
        self.spread.copy_(latents.std(0, correction=0).clamp(min=MIN_SPREAD))
        stride = changes.square().mean(0).sqrt().to(self.spread) / self.spread
        self.stride.copy_(stride.clamp(min=MIN_SPREAD))

    @abstractmethod
    def loss(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        """(B, L, D), (B, L-1), and which frames are not padding (B, L) → a scalar."""

    def standardise(self, latents: Tensor) -> Tensor:
        return (latents - self.mean) / self.spread

    def restore(self, standard: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standard, self.spread)

    def transform(
        self,
        inputs: Tensor,
        modulation: Tensor,
        bias: Tensor,
        cache: Tensor | None = None,
        skip: int = 0,
    ) -> tuple[Tensor, list[Tensor]]:
        """(B, Q, inputs) → (B, Q - skip, outputs), and each layer's keys and values.

        `modulation` (B, Q, ·) comes from `self.modulate`, and `bias` from `self.bias`.
        """
        shift, *gains = modulation.split(self.spec.shape.width, -1)
        tokens = self.embed(inputs) + shift
        if self.fourier is not None:
            tokens = tokens + self.fourier(inputs)
        pasts = [None] * len(self.blocks) if cache is None else cache.unbind(1)
        layers = []
        for index, (block, past) in enumerate(zip(self.blocks, pasts, strict=True)):
            unread = skip if index == len(self.blocks) - 1 else 0
            pair = gains[2 * index], gains[2 * index + 1]
            tokens, keys_values = block(tokens, bias[index], pair, past, unread)
            layers.append(keys_values)
        return self.head(F.layer_norm(tokens, tokens.shape[-1:])).float(), layers

    def read(self, inputs: Tensor, modulation: Tensor) -> tuple[Tensor, State]:
        """A context (B, C, inputs) in one pass → (B, C, outputs), and the cache.

        The last token stays out of the cache: the first step writes it.
        """
        batch, length, _ = inputs.shape
        bias = self.bias(causal_lags(length, inputs.device))
        outputs, layers = self.transform(inputs, modulation, bias)
        slots = self.spec.shape.window - 1
        cache = F.pad(torch.stack(layers, 1), (0, 0, slots, 0))[..., -slots - 1 : -1, :]
        vacant = F.pad(outputs.new_zeros(batch, length), (slots, 0), value=-torch.inf)
        vacant = vacant[:, -slots - 1 : -1]
        return outputs, {"cache": cache, "vacant": vacant}

    def cached_bias(self, lags: Tensor, vacant: Tensor) -> Tensor:
        """(Q, K), and the first keys' vacancy (B, P) → (layers, B, heads, Q, K)."""
        vacant = F.pad(vacant, (0, lags.shape[1] - vacant.shape[1]))
        return self.bias(lags)[:, None] + vacant[:, None, None]

    def remember(self, layers: list[Tensor], vacant: Tensor) -> State:
        """The cache, once the first new token has taken the oldest one's place."""
        cache = torch.stack([layer.narrow(3, 1, vacant.shape[1]) for layer in layers], 1)
        return {"cache": cache, "vacant": F.pad(vacant, (0, 1))[:, 1:]}

    def recent(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The end of a context (B, C, D), (B, C-1): as much as the next frame can depend on."""
        shape = self.spec.shape
        first = max(0, latents.shape[1] - 2 - shape.layers * (shape.window - 1))
        return latents[:, first:], actions[:, first:]
