"""The paper's three diffusion dynamics. They differ only in the noise that the context carries.

A frame enters the transformer as a *target*, to be denoised, and as *context* for later frames.
Training holds both copies of a clip in one pass, so that every frame is a target.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from torch import Tensor, nn

from worldclone.models import noise
from worldclone.models.actions import hide, pad_steps
from worldclone.models.attention import causal_lags
from worldclone.models.backbone import BackboneSpec, LatentDynamics
from worldclone.models.losses import masked_mean
from worldclone.models.parts import Config, State

LEVEL_FREQUENCIES = 8
# The logarithm of the network's own spread over the prior's: where it starts, and its bounds.
INITIAL_LOG_SPREAD, LOG_SPREAD_RANGE = -1.0, (-8.0, 2.0)


class DiffusionSettings(Config):
    levels: int = Field(ge=2)
    shift: PositiveFloat
    snr_clip: PositiveFloat
    snr_decay: float = Field(ge=0, le=1)
    residual: bool
    """Predict the change since the frame before, not the latent itself."""
    prediction: Literal["v", "gaussian"] = "v"
    """What the network gives: the paper's v, or a mean and a spread for the clean latent."""
    pure_noise_share: float = Field(ge=0, le=1)
    """Targets that are moved to the last level, where only the context tells the answer."""
    sampling_steps: PositiveInt
    temperature: NonNegativeFloat
    """The scale of the noise that sampling starts from."""
    context_level: NonNegativeInt
    """`df` only: the context's lowest level in training, and its label while sampling."""
    context_skew: float = Field(default=1, ge=1)
    """`df` only: the power of the uniform draw behind a context's level. More favours low ones."""
    guidance: NonNegativeFloat
    """`vd` only: w in unguided + w × (guided − unguided)."""
    guidance_level: NonNegativeInt
    """`vd` only: the highest level that is guided. Under heavy noise, guidance overshoots."""
    action_dropout: float = Field(ge=0, lt=1)
    """`vd` only: the targets that train without their action."""

    @model_validator(mode="after")
    def _within_levels(self) -> Self:
        if self.sampling_steps > self.levels or self.context_level >= self.levels:
            raise ValueError(f"sampling_steps and context_level must fit in {self.levels} levels")
        return self


class DiffusionSpec(BackboneSpec):
    variant: Literal["df", "sd", "vd"]
    diffusion: DiffusionSettings


def diffusion_forcing(targets: Tensor, settings: DiffusionSettings) -> tuple[Tensor, Tensor]:
    """Every frame has a level of its own."""
    shares = torch.rand_like(targets, dtype=torch.float32) ** settings.context_skew
    above = (shares * (settings.levels - settings.context_level)).long()
    return (settings.context_level + above).clamp(max=settings.levels - 1), targets


def standard_diffusion(targets: Tensor, settings: DiffusionSettings) -> tuple[Tensor, Tensor]:
    """The context is clean, and only the next frame is noised."""
    return torch.zeros_like(targets), targets


def video_diffusion(targets: Tensor, settings: DiffusionSettings) -> tuple[Tensor, Tensor]:
    """One level a clip, after some clean frames that it continues."""
    shared = targets[:, :1].expand_as(targets)
    times = torch.arange(targets.shape[1], device=targets.device)
    return shared * (times > torch.randint_like(targets[:, :1], len(times))), shared


# Independent target levels (B, L) → the levels of the context and of the targets.
VARIANTS: dict[str, Callable[[Tensor, DiffusionSettings], tuple[Tensor, Tensor]]] = {
    "df": diffusion_forcing,
    "sd": standard_diffusion,
    "vd": video_diffusion,
}


class _Target(NamedTuple):
    """noisy = signal × clean + noise × ε, and a Gaussian belief about the clean latent."""

    mean: Tensor
    spread: Tensor
    noisy: Tensor
    signal: Tensor
    noise: Tensor
    scale: Tensor
    """One over the spread of `noisy`, which gives the network unit inputs (Karras et al., 2022)."""

    @classmethod
    def of(cls, mean: Tensor, spread: Tensor, noisy: Tensor, signal: Tensor, noise: Tensor) -> Self:
        return cls(mean, spread, noisy, signal, noise, ((signal * spread) ** 2 + noise**2).rsqrt())

    def token(self) -> Tensor:
        return _token(self.mean, (self.noisy - self.signal * self.mean) * self.scale)

    def posterior_mean(self) -> Tensor:
        trust = self.signal * (self.spread * self.scale) ** 2
        return self.mean + trust * (self.noisy - self.signal * self.mean)


class DiffusionDynamics(LatentDynamics):
    """Token t holds latent t, its noise level and the action that led into it."""

    kind = "diffusion"
    Spec = DiffusionSpec

    signal: Tensor
    noise: Tensor
    waves: Tensor
    visited: Tensor

    def __init__(self, spec: DiffusionSpec) -> None:
        gaussian = spec.diffusion.prediction == "gaussian"
        super().__init__(spec, 2 * spec.latent, spec.latent + gaussian)
        self.settings = settings = spec.diffusion
        self.level = nn.Linear(2 * LEVEL_FREQUENCIES, spec.shape.condition)
        self.guided = spec.variant == "vd"
        self.context_level = settings.context_level if spec.variant == "df" else 0
        visited = noise.ddim_levels(settings.levels, settings.sampling_steps)
        self.guidances = [settings.guidance if k <= settings.guidance_level else 1 for k in visited]
        alpha_bar = noise.alpha_bar(settings.levels, settings.shift)
        angles = torch.linspace(0, torch.pi / 2, settings.levels)[:, None]
        angles = angles * torch.arange(1, LEVEL_FREQUENCIES + 1)
        tables = {
            "signal": alpha_bar.sqrt().float()[:, None],
            "noise": (1 - alpha_bar).sqrt().float()[:, None],
            "waves": torch.cat([angles.sin(), angles.cos()], 1),
            "visited": torch.tensor(visited),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def loss(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        settings, clean = self.settings, self.standardise(latents)
        levels = torch.randint(settings.levels, valid.shape, device=valid.device)
        context_levels, levels = VARIANTS[self.spec.variant](levels, settings)
        # Only now: a level that `vd` shares with the context would wipe the context out too.
        levels = levels.masked_fill(_chance(levels, settings.pure_noise_share), settings.levels - 1)
        context, noisy = self._noised(clean, context_levels), self._noised(clean, levels)
        asked = actions
        if self.guided:
            dropped = _chance(levels[:, 1:], settings.action_dropout)
            asked = hide(actions, dropped, self.unknown_action)
        estimate = self.denoise(
            context[:, :-1], context_levels[:, :-1], actions[:, :-1],
            noisy[:, 1:], levels[:, 1:], asked,
        )  # fmt: skip
        misses = estimate - clean[:, 1:]
        if settings.prediction == "gaussian":
            # Distances, not their squares: a few steps that cannot be foretold would blur the rest.
            _, spread = self._prior(context[:, :-1], context_levels[:, :-1])
            return masked_mean(misses.norm(dim=-1) / spread.norm(dim=-1), valid[:, 1:])
        # v = (signal × noisy − clean) / noise, so this is the error in v.
        errors = (misses / self.noise[levels[:, 1:]]).square().mean(-1)
        snr = (self.signal / self.noise).square()[:, 0]
        weights = noise.fused_min_snr(
            snr[levels], snr[context_levels], settings.snr_clip, settings.snr_decay
        )
        return masked_mean(weights[:, 1:] * errors, valid[:, 1:])

    def denoise(
        self,
        context: Tensor,
        context_levels: Tensor,
        between: Tensor,
        noisy: Tensor,
        levels: Tensor,
        asked: Tensor,
    ) -> Tensor:
        """Without a cache: the clean estimate (B, L, D) of each frame that follows a context frame.

        `noisy[:, t]` follows `context[:, t]` by action `asked[:, t]`; `between` is (B, L-1).
        """
        length = context.shape[1]
        prior, spread = self._prior(context, context_levels)
        target = _Target.of(prior, spread, noisy, self.signal[levels], self.noise[levels])
        inputs = torch.cat([_token(context), target.token()], 1)
        modulation = self._modulation(
            torch.cat([context_levels, levels], 1), torch.cat([self._into(between), asked], 1)
        )
        times = torch.arange(length, device=context.device)
        bias = self.bias(_lags(times, times + 1))
        outputs, _ = self.transform(inputs, modulation, bias, skip=length)
        return self._estimate(target, outputs)

    def start(self, latents: Tensor, actions: Tensor, seed: int) -> State:
        latents, actions = self.recent(latents, actions)
        into = self._into(actions)
        label = self.visited.new_full(into.shape[:2], self.context_level)
        modulation = self._modulation(label, into)
        _, memory = self.read(_token(self._as_context(latents)), modulation)
        streams = noise.seed_streams(seed, len(latents), self.spec.latent).to(latents.device)
        return {"latent": latents[:, -1], "action": into[:, -1], "streams": streams, **memory}

    def step(self, state: State, action: Tensor) -> State:
        """DDIM with η = 0. The first pass also writes the frame before into the cache."""
        context = self._as_context(state["latent"])[:, None]
        label = self.visited.new_full(context.shape[:2], self.context_level)
        prior, spread = self._prior(context, label)
        signals, noises = self.signal[self.visited], self.noise[self.visited]
        # Guidance denoises a second copy of the target, whose action is unknown.
        asked = pad_steps(action[:, None], 0, int(self.guided), self.unknown_action)
        modulations = self._modulation(self.visited[:, None, None], asked)
        slots = torch.arange(self.spec.shape.window, device=action.device)
        lags = _lags(slots, slots.new_full(asked.shape[1:2], len(slots)))[len(slots) - 1 :]
        bias = self.cached_bias(lags, state["vacant"])
        draws, streams = noise.draw_normal(state["streams"])
        noisy = self.settings.temperature * draws[:, None]

        for index, guidance in enumerate(self.guidances):
            target = _Target.of(prior, spread, noisy, signals[index], noises[index])
            inputs = target.token().expand(-1, asked.shape[1], -1)
            if index == 0:
                written = self._modulation(label, state["action"][:, None])
                outputs, layers = self.transform(
                    torch.cat([_token(context), inputs], 1),
                    torch.cat([written, modulations[0]], 1),
                    bias,
                    state["cache"],
                    skip=1,
                )
                memory, bias = self.remember(layers, state["vacant"]), bias[..., 1:, 1:]
            else:
                outputs, _ = self.transform(inputs, modulations[index], bias, memory["cache"])
            estimate = self._estimate(target, outputs)
            if self.guided:
                estimate = estimate[:, 1:].lerp(estimate[:, :1], guidance)
            if index + 1 < len(self.visited):
                epsilon = (noisy - signals[index] * estimate) / noises[index]
                noisy = signals[index + 1] * estimate + noises[index + 1] * epsilon
        latent = self.restore(estimate[:, 0])
        return {"latent": latent, "action": action, "streams": streams, **memory}

    def _noised(self, clean: Tensor, levels: Tensor) -> Tensor:
        return self.signal[levels] * clean + self.noise[levels] * torch.randn_like(clean)

    def _as_context(self, latents: Tensor) -> Tensor:
        """Scaled to the level of their label; no noise is added."""
        return self.signal[self.context_level] * self.standardise(latents)

    def _into(self, actions: Tensor) -> Tensor:
        """(B, C-1) → the action that led into each frame (B, C); the first is unknown."""
        return pad_steps(actions, 1, 0, self.unknown_action)

    def _modulation(self, levels: Tensor, actions: Tensor) -> Tensor:
        return self.modulate(F.silu(self.level(self.waves[levels]) + self.action(actions)))

    def _prior(self, context: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and spread (B, L, D) of each next latent, given only the frame before it."""
        if not self.settings.residual:
            return torch.zeros_like(context), torch.ones_like(context)
        signal = self.signal[levels]
        return signal * context, ((signal * self.stride) ** 2 + self.noise[levels] ** 2).sqrt()

    def _estimate(self, target: _Target, outputs: Tensor) -> Tensor:
        """The clean latent. For a standard normal prior, the first form takes plain v."""
        prior, spread, noisy, signal, noise, _ = target
        if self.settings.prediction == "v":
            return target.posterior_mean() - noise * spread * target.scale * outputs
        # The mean is the same function at every level, so later passes do not undo the first.
        change, log_spread = outputs.split(self.spec.latent, -1)
        own = spread * (log_spread + INITIAL_LOG_SPREAD).clamp(*LOG_SPREAD_RANGE).exp()
        return _Target.of(prior + spread * change, own, noisy, signal, noise).posterior_mean()


def _token(known: Tensor, surprise: Tensor | None = None) -> Tensor:
    """(..., D) → (..., 2D). A context token has no noisy half."""
    return torch.cat([known, torch.zeros_like(known) if surprise is None else surprise], -1)


def _lags(context_times: Tensor, target_times: Tensor) -> Tensor:
    """(N, N) for context tokens and then targets. A target sees earlier context, and itself."""
    times = torch.cat([context_times, target_times])
    lags = times[:, None] - times
    order = causal_lags(len(times), times.device)
    is_context = torch.arange(len(times), device=times.device) < len(context_times)
    return lags.where((is_context & (lags > 0)) | (order == 0), -1)


def _chance(like: Tensor, probability: float) -> Tensor:
    return torch.rand_like(like, dtype=torch.float32) < probability
