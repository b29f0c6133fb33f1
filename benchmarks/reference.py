"""The baseline of every speed ratio: the size that the paper's authors released, in eager PyTorch.

Its weights are random, since speed does not depend on them.
"""

from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL
from safetensors.torch import load_file, save_file
from timing import median_seconds, now
from torch import Tensor, nn

from worldclone.models.noise import alpha_bar, ddim_levels

SIZE = 32  # pixels
LATENT_SHAPE = (4, 4, 4)
LATENT, WIDTH, LAYERS, HEADS, HIDDEN = 64, 768, 4, 4, 1536
ACTIONS, LEVELS, SHIFT, SAMPLING_STEPS, CONTEXT = 3, 1000, 10.0, 5, 15
TRAINING_BATCH = 64  # frames


def autoencoder() -> AutoencoderKL:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(64, 64, 128, 128),
        layers_per_block=1,
        latent_channels=LATENT_SHAPE[0],
        sample_size=SIZE,
    )


def rotary(heads: Tensor) -> Tensor:
    """(B, heads, L, d) → the same, rotated by position (RoPE)."""
    first, second = heads.chunk(2, -1)
    rates = 10_000 ** -torch.linspace(0, 1, first.shape[-1])
    angles = torch.arange(heads.shape[2])[:, None] * rates
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.modulate = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, 6 * WIDTH))
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))

    def forward(self, tokens: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulate(condition).chunk(6, -1)
        qkv = self.qkv(F.layer_norm(tokens, (WIDTH,)) * (1 + scale) + shift)
        queries, keys, values = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(
            rotary(queries), rotary(keys), values, is_causal=True
        )
        tokens = tokens + gate * self.mix(mixed.transpose(1, 2).flatten(2))
        normal = F.layer_norm(tokens, (WIDTH,)) * (1 + mlp_scale) + mlp_shift
        return tokens + mlp_gate * self.mlp(normal)


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(LATENT, WIDTH), nn.Linear(WIDTH, LATENT)
        self.level, self.action = (
            nn.Embedding(LEVELS, WIDTH // 2),
            nn.Embedding(ACTIONS, WIDTH // 2),
        )
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.alpha_bar = F.pad(alpha_bar(LEVELS, SHIFT).float(), (0, 1), value=1.0)

    def forward(self, latents: Tensor, levels: Tensor, actions: Tensor) -> Tensor:
        """(B, L, D), (B, L), (B, L) → v (B, L, D)."""
        tokens = self.embed(latents)
        condition = torch.cat([self.level(levels), self.action(actions)], -1)
        for layer in self.layers:
            tokens = layer(tokens, condition)
        return self.head(F.layer_norm(tokens, (WIDTH,)))

    def sample(self, context: Tensor, steps: int) -> Tensor:
        """(B, C, D) → the next latents (B, steps, D). Each pass reads all C + 1 tokens anew."""
        visited = [*ddim_levels(LEVELS, SAMPLING_STEPS), -1]
        actions = torch.zeros(len(context), CONTEXT + 1, dtype=torch.long)
        levels, latents = torch.zeros_like(actions), context
        for _ in range(steps):
            noisy = torch.randn_like(context[:, :1])
            for level, lower in pairwise(visited):
                levels[:, -1] = level
                v = self(torch.cat([latents[:, -CONTEXT:], noisy], 1), levels, actions)[:, -1:]
                signal, noise = self.alpha_bar[level].sqrt(), (1 - self.alpha_bar[level]).sqrt()
                clean, epsilon = signal * noisy - noise * v, noise * noisy + signal * v
                kept = self.alpha_bar[lower]
                noisy = kept.sqrt() * clean + (1 - kept).sqrt() * epsilon
            latents = torch.cat([latents, noisy], 1)
        return latents[:, CONTEXT:]


def training_rate() -> float:
    """Frames a second of the autoencoder's training step."""
    model = autoencoder()
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    frames = torch.rand(TRAINING_BATCH, 3, SIZE, SIZE) * 2 - 1

    def step() -> None:
        posterior = model.encode(frames).latent_dist
        error = F.l1_loss(model.decode(posterior.sample()).sample, frames)
        optimiser.zero_grad()
        (10 * error + 1e-6 * posterior.kl().mean()).backward()
        optimiser.step()

    return TRAINING_BATCH / median_seconds(step)


@torch.inference_mode()
def rollout_rate(batch: int = 1, steps: int = 48) -> float:
    """Frames a second of a rollout: encode the context, sample, and decode all frames at once."""
    codec, backbone = autoencoder().eval(), Backbone().eval()
    frames = torch.rand(batch * CONTEXT, 3, SIZE, SIZE) * 2 - 1

    def rollout() -> None:
        context = codec.encode(frames).latent_dist.mean.reshape(batch, CONTEXT, LATENT)
        codec.decode(backbone.sample(context, steps).reshape(-1, *LATENT_SHAPE))

    return batch * steps / median_seconds(rollout, repeats=2)


@torch.inference_mode()
def sampling_rate(steps: int = 16) -> float:
    """Latents a second of the sampler alone, for one stream."""
    backbone, context = Backbone().eval(), torch.randn(1, CONTEXT, LATENT)
    return steps / median_seconds(lambda: backbone.sample(context, steps), repeats=2)


@torch.inference_mode()
def encoding_rate() -> float:
    """Frames a second."""
    codec, frames = autoencoder().eval(), torch.rand(TRAINING_BATCH, 3, SIZE, SIZE) * 2 - 1
    return TRAINING_BATCH / median_seconds(lambda: codec.encode(frames))


@torch.inference_mode()
def decoding_rate() -> float:
    """Frames a second."""
    codec, latents = autoencoder().eval(), torch.randn(TRAINING_BATCH, *LATENT_SHAPE)
    return TRAINING_BATCH / median_seconds(lambda: codec.decode(latents))


def whole() -> nn.Module:
    return nn.ModuleList([autoencoder(), Backbone()])


def saving_rate() -> float:
    """Times a second that the weights are saved."""
    weights = whole().state_dict()
    with TemporaryDirectory() as folder:
        return 1 / median_seconds(lambda: save_file(weights, Path(folder, "weights")))


def loading_rate() -> float:
    """Times a second that the model is built from its saved weights."""
    with TemporaryDirectory() as folder:
        save_file(whole().state_dict(), path := Path(folder, "weights"))
        return 1 / median_seconds(lambda: whole().load_state_dict(load_file(path)))


def exporting_rate() -> float:
    """Times a second that the backbone and the decoder become ONNX graphs, for any batch."""
    walkers = 3  # with one, the exporter would take the batch size for fixed
    indices = [torch.zeros(walkers, CONTEXT, dtype=torch.long) for _ in ("levels", "actions")]
    graphs = {
        Backbone().eval(): (torch.randn(walkers, CONTEXT, LATENT), *indices),
        autoencoder().decoder.eval(): (torch.randn(walkers, *LATENT_SHAPE),),
    }
    torch.onnx.export(nn.Identity().eval(), (torch.zeros(1),), verbose=False)  # its imports
    start = now()
    for model, inputs in graphs.items():
        torch.onnx.export(model, inputs, dynamic_shapes=[{0: "batch"}] * len(inputs), verbose=False)
    return 1 / (now() - start)
