"""The one attention block: causal, over a sliding window, with an optional key-value cache."""

from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from worldclone.models.parts import Config


class TransformerShape(Config):
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    hidden: PositiveInt
    """The inner width of each gated MLP."""
    window: PositiveInt
    """The frames that one layer attends to, the current one included."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        return self


def causal_lags(length: int, device: torch.device) -> Tensor:
    """(L, L): how many frames each key lies before each query. Negative for the future."""
    times = torch.arange(length, device=device)
    return times[:, None] - times


class LagBias(nn.Module):
    """A learned attention bias for each layer, head and lag.

    It is the only sense of time, so a cache needs no clock and never ages.
    """

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        # The first head starts out looking at the last few frames, the last at the whole window.
        slopes = 0.25 ** torch.arange(shape.heads)
        table = -slopes[:, None] * torch.arange(shape.window)
        self.table = nn.Parameter(table.repeat(shape.layers, 1, 1))

    def forward(self, lags: Tensor) -> Tensor:
        """(Q, K) → (layers, heads, Q, K). Lags outside the window are shut out."""
        inside = lags.clamp(0, self.table.shape[-1] - 1)
        return self.table[:, :, inside].masked_fill(inside != lags, -torch.inf)


class Block(nn.Module):
    """Pre-norm attention, then a gated MLP. It starts as the identity."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.qkv = nn.Linear(shape.width, 3 * shape.width, bias=False)
        self.mix = zeroed(nn.Linear(shape.width, shape.width, bias=False))
        self.expand = nn.Linear(shape.width, 2 * shape.hidden)
        self.contract = zeroed(nn.Linear(shape.hidden, shape.width, bias=False))

    def forward(
        self,
        tokens: Tensor,
        bias: Tensor,
        gains: tuple[Tensor, Tensor] | None = None,
        past: Tensor | None = None,
        skip: int = 0,
    ) -> tuple[Tensor, Tensor]:
        """(B, Q, W) → (B, Q - skip, W), and the keys and values (B, 2, heads, P+Q, W/heads).

        `bias` is (..., heads, Q, P+Q); `gains` are adaLN's, each (B, Q, W); `past` holds the keys
        and values of P earlier tokens. The first `skip` tokens are only attended to.
        """
        batch, length, width = tokens.shape
        first, second = gains or (None, None)
        qkv = self.qkv(_normalise(tokens, first)).view(batch, length, 3, self.heads, -1)
        queries, pairs = qkv.permute(0, 2, 3, 1, 4).split([1, 2], 1)
        if past is not None:
            pairs = torch.cat([past, pairs], 3)
        if skip:
            tokens, queries, bias = tokens[:, skip:], queries[..., skip:, :], bias[..., skip:, :]
            second = None if second is None else second[:, skip:]
        keys, values = pairs.unbind(1)
        # Written out: at these lengths it trains five times faster on a CPU than the fused kernel.
        scores = torch.add(bias, queries.squeeze(1) @ keys.mT, alpha=(self.heads / width) ** 0.5)
        tokens = tokens + self.mix((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        gate, value = self.expand(_normalise(tokens, second)).chunk(2, -1)
        return tokens + self.contract(F.silu(gate) * value), pairs


def zeroed(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _normalise(tokens: Tensor, gain: Tensor | None) -> Tensor:
    normal = F.layer_norm(tokens, tokens.shape[-1:])
    return normal if gain is None else normal * gain
