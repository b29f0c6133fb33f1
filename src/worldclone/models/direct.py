"""`direct`: the next latent in one deterministic pass, trained on its own rollouts."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from worldclone.models.actions import pad_steps
from worldclone.models.attention import causal_lags
from worldclone.models.backbone import BackboneSpec, LatentDynamics
from worldclone.models.losses import masked_mean
from worldclone.models.parts import State


class DirectSpec(BackboneSpec):
    unroll: PositiveInt
    """The last steps of a training clip, which start from the model's own predictions."""


class DirectDynamics(LatentDynamics):
    """Token t holds latent t and the action taken there, and gives the change to latent t+1."""

    kind = "direct"
    Spec = DirectSpec

    def __init__(self, spec: DirectSpec) -> None:
        super().__init__(spec, spec.latent, spec.latent)

    def start(self, latents: Tensor, actions: Tensor, seed: int) -> State:
        return self.follow(*self.recent(latents, actions))[1]

    def step(self, state: State, action: Tensor) -> State:
        latent, vacant = state["latent"], state["vacant"]
        lags = causal_lags(self.spec.shape.window, latent.device)[-1:]
        change, layers = self.transform(
            self.standardise(latent)[:, None],
            self.modulate(self.action(action[:, None])),
            self.cached_bias(lags, vacant),
            state["cache"],
        )
        return {"latent": self._moved(latent, change[:, 0]), **self.remember(layers, vacant)}

    def loss(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        given = max(0, actions.shape[1] - self.spec.unroll)
        guided, state = self.follow(latents[:, : given + 1], actions[:, :given])
        free, _ = self.run(state, actions[:, given:])
        errors = (torch.cat([guided, free], 1) - latents[:, 1:]) / self.spread
        # Distances, not their squares: a few lost rollouts must not drown the many good ones.
        return masked_mean(errors.norm(dim=-1), valid[:, 1:]) / self.spec.latent**0.5

    def follow(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, State]:
        """True latents (B, C, D) → one-step predictions (B, C-1, D), and the state at the end."""
        # The last action is not known yet; nothing that is kept depends on its stand-in.
        modulation = self.modulate(self.action(pad_steps(actions, 0, 1, 0)))
        changes, memory = self.read(self.standardise(latents), modulation)
        return self._moved(latents, changes)[:, :-1], {"latent": latents[:, -1], **memory}

    def _moved(self, latents: Tensor, changes: Tensor) -> Tensor:
        return torch.addcmul(latents, changes, self.stride * self.spread)
