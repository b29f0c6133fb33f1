"""Dynamics for a pose and its velocity, whose free step is linear in the recent actions."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldclone.models.actions import ActionVectors
from worldclone.models.commands import LAGS, action_terms, term_count
from worldclone.models.motion import MapDynamics, MapSpec, turned
from worldclone.models.parts import State

HISTORY = 3
"""The last actions that have a gain for each of their combinations."""


class InertialSpec(MapSpec):
    vectors: ActionVectors | None = None
    """Of continuous actions, which count as one of `actions`."""


def migrate_gains(part: nn.Module, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Format 2 had no `lagged` gains, and counted a stride from before its turn."""
    if prefix + "lagged" not in stored and prefix + "pushes" in stored:
        stride, turn = stored[prefix + "pushes"].split(2, 1)
        stored[prefix + "pushes"] = torch.cat([unturned(stride, _unit(turn / 2)), turn], 1)
        stored[prefix + "lagged"] = torch.zeros_like(part.get_buffer("lagged"))


class InertialDynamics(MapDynamics):
    """The state holds the last step as `velocity` (B, 3), ahead, left and turn from where it began,
    and the `recent` actions (B, HISTORY - 1), the latest first. Action A stands for none. `pending`
    (B, LAGS - 1, 3) is what the actions so far will still add to the next steps.
    """

    lagged: Tensor

    def __init__(self, spec: InertialSpec) -> None:
        super().__init__(spec)
        self.pushes = nn.Parameter(torch.zeros((spec.actions + 1) ** HISTORY, 3))
        # The shares kept of the last stride, on the ground and by the agent, and of its turn.
        self.carry = nn.Parameter(torch.zeros(3))
        self.space = spec.vectors or spec.actions
        self.register_buffer("lagged", torch.zeros(LAGS, term_count(self.space), 3))
        self.register_load_state_dict_pre_hook(migrate_gains)

    def _start(self, latents: Tensor, actions: Tensor) -> State:
        """After a single frame the agent is taken to be at rest."""
        before, latent = latents[:, -2:][:, 0], latents[:, -1].contiguous()
        stride = unturned(latent[:, :2] - before[:, :2], before[:, 2:])
        cos, sin = unturned(latent[:, 2:], before[:, 2:]).split(1, 1)
        recent = F.pad(self._kinds(actions), (HISTORY, 0), value=self.spec.actions)
        terms = action_terms(actions[:, 1 - LAGS :], self.space).flip(1)
        ahead = F.pad(self.lagged, (0, 0, 0, 0, 0, LAGS))[1:].unfold(0, LAGS - 1, 1)
        pending = torch.einsum("baf,afdl->bld", terms, ahead[: terms.shape[1]])
        velocity = torch.cat([stride, torch.atan2(sin, cos)], 1)
        moving = {
            "velocity": velocity,
            "recent": recent[:, 1 - HISTORY :].flip(1),
            "pending": pending,
        }
        return {"latent": latent, "aim": latent[:, :2]} | moving

    def _step(self, state: State, action: Tensor) -> State:
        start, facing = state["latent"].split(2, 1)
        history, kinds = (
            torch.cat([self._kinds(action[:, None]), state["recent"]], 1),
            self.spec.actions + 1,
        )
        row = (history * kinds ** torch.arange(HISTORY, device=action.device)).sum(1)
        last, last_turn = state["velocity"].split(2, 1)
        by_ground, by_walker, by_turn = self.carry.split(1)
        kept = by_ground * unturned(last, _unit(last_turn)) + by_walker * last
        added = (action_terms(action, self.space) @ self.lagged).transpose(0, 1)
        added = added + F.pad(state["pending"], (0, 0, 0, 1))
        push, spin = (self.pushes.index_select(0, row) + added[:, 0]).split(2, 1)
        free = torch.cat([turned(push, _unit(spin / 2)) + kept, spin + by_turn * last_turn], 1)

        position, turn, aim = self._outcome(state, free, history)
        latent = torch.cat([position, F.normalize(turned(_unit(turn), facing), dim=1)], 1)
        velocity = torch.cat([unturned(position - start, facing), turn], 1)
        moving = {"velocity": velocity, "recent": history[:, :-1], "pending": added[:, 1:]}
        return {"latent": latent, "aim": aim} | moving

    @abstractmethod
    def _outcome(
        self, state: State, free: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of a `free` step (B, 3) after the actions `history` (B, HISTORY): where it ends (B, 2),
        its turn (B, 1), and its aim (B, 2)."""

    def _kinds(self, actions: Tensor) -> Tensor:
        """(B, T) indices, or vectors (B, T, K) → (B, T)."""
        return actions if actions.ndim == 2 else torch.zeros_like(actions[..., 0]).long()


def _unit(angle: Tensor) -> Tensor:
    return torch.cat([angle.cos(), angle.sin()], 1)


def unturned(vector: Tensor, facing: Tensor) -> Tensor:
    return turned(vector, torch.cat([facing[:, :1], -facing[:, 1:]], 1))
