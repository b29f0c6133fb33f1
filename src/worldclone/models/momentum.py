"""Dynamics for a pose and its velocity: the agent gathers speed, coasts and slides along walls."""

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from worldclone.models.actions import ActionVectors
from worldclone.models.commands import LAGS, action_terms, term_count
from worldclone.models.motion import MapDynamics, MapSpec, turned
from worldclone.models.parts import State
from worldclone.models.scene.lookup import sample

HISTORY = 3
"""The last actions that have a gain for each of their combinations."""
TOUCH = 0.15
"""Within about this many steps of a wall, the contact network has a say."""
SHIFT_CELL = 1.0
"""In steps."""
CONTACT_INPUTS = 16
CONTACT_UNITS = (0.2, 0.2, 0.05)
"""The usual size of its corrections: ahead and to the left in steps, and the turn in radians."""


class MomentumSpec(MapSpec):
    reach: float = Field(gt=0, le=2048)
    substeps: int = Field(default=3, ge=1, le=16)
    """A step is taken in this many parts, so that it cannot pass through a thin wall."""
    width: PositiveInt = 96
    vectors: ActionVectors | None = None
    """Of continuous actions, which count as one of `actions`."""


def migrate_gains(part: nn.Module, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Format 2 had no `lagged` gains, and counted a stride from before its turn."""
    if prefix + "lagged" not in stored and prefix + "pushes" in stored:
        stride, turn = stored[prefix + "pushes"].split(2, 1)
        stored[prefix + "pushes"] = torch.cat([_unturned(stride, _unit(turn / 2)), turn], 1)
        stored[prefix + "lagged"] = torch.zeros_like(part.get_buffer("lagged"))


class MomentumDynamics(MapDynamics):
    """A free step is linear in the one before. A wall takes away the part that runs into it, and a
    network adds what else a contact does: friction, a bounce, a twist.

    The state holds the last step as `velocity` (B, 3), ahead, left and turn from where it began,
    and the `recent` actions (B, HISTORY - 1), the latest first. Action A stands for none. `pending`
    (B, LAGS - 1, 3) is what the actions so far will still add to the next steps.
    """

    kind = "momentum"
    Spec = MomentumSpec

    lagged: Tensor
    probes: Tensor
    units: Tensor

    def __init__(self, spec: MomentumSpec) -> None:
        super().__init__(spec)
        self.pushes = nn.Parameter(torch.zeros((spec.actions + 1) ** HISTORY, 3))
        # The shares kept of the last stride, on the ground and by the agent, and of its turn.
        self.carry = nn.Parameter(torch.zeros(3))
        self.space = spec.vectors or spec.actions
        self.register_buffer("lagged", torch.zeros(LAGS, term_count(self.space), 3))
        self.register_load_state_dict_pre_hook(migrate_gains)
        # What training adds to the clearance: everywhere, and from place to place.
        cells = int(2 * spec.reach / SHIFT_CELL) + 2
        self.shift = nn.Parameter(torch.zeros(1))
        self.shifts = nn.Parameter(torch.zeros(1, cells, cells))
        self.contact = nn.Sequential(
            nn.Linear(CONTACT_INPUTS + HISTORY * (spec.actions + 1), spec.width),
            nn.SiLU(),
            nn.Linear(spec.width, spec.width),
            nn.SiLU(),
            last := nn.Linear(spec.width, 3),
        )
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        around = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])[:, None]
        self.register_buffer("probes", around / (spec.cells - 1), persistent=False)
        self.register_buffer("units", torch.tensor(CONTACT_UNITS), persistent=False)

    def _start(self, latents: Tensor, actions: Tensor) -> State:
        """After a single frame the agent is taken to be at rest."""
        before, latent = latents[:, -2:][:, 0], latents[:, -1].contiguous()
        stride = _unturned(latent[:, :2] - before[:, :2], before[:, 2:])
        cos, sin = _unturned(latent[:, 2:], before[:, 2:]).split(1, 1)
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
        kept = by_ground * _unturned(last, _unit(last_turn)) + by_walker * last
        added = (action_terms(action, self.space) @ self.lagged).transpose(0, 1)
        added = added + F.pad(state["pending"], (0, 0, 0, 1))
        push, spin = (self.pushes.index_select(0, row) + added[:, 0]).split(2, 1)
        free = torch.cat([turned(push, _unit(spin / 2)) + kept, spin + by_turn * last_turn], 1)

        part = turned(free[:, :2], facing) / self.spec.substeps
        position, nearest, walls = start, [], []
        for _ in range(self.spec.substeps):
            position, distance, normal = self._keep_out(position + part)
            nearest.append(distance)
            walls.append(torch.cat([distance / TOUCH, _unturned(normal, facing)], 1))
        slid = _unturned(position - start, facing)
        lost = slid - free[:, :2]
        seen = [free, state["velocity"], slid, 3 * lost, walls[0], walls[-1]]
        taken = history[..., None] == torch.arange(kinds, device=action.device)
        touch = torch.sigmoid(4 - 4 * torch.cat(nearest, 1).amin(1, keepdim=True) / TOUCH)
        extra = touch * self.units * self.contact(torch.cat([*seen, taken.flatten(1).float()], 1))
        position, _, _ = self._keep_out(position + turned(extra[:, :2], facing), TOUCH)

        turn = free[:, 2:] + extra[:, 2:]
        latent = torch.cat([position, F.normalize(turned(_unit(turn), facing), dim=1)], 1)
        velocity = torch.cat([_unturned(position - start, facing), turn], 1)
        moving = {"velocity": velocity, "recent": history[:, :-1], "pending": added[:, 1:]}
        return {"latent": latent, "aim": start + self.spec.substeps * part} | moving

    def _kinds(self, actions: Tensor) -> Tensor:
        """(B, T) indices, or vectors (B, T, K) → (B, T)."""
        return actions if actions.ndim == 2 else torch.zeros_like(actions[..., 0]).long()

    def _keep_out(self, position: Tensor, give: float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
        """(B, 2) → the nearest place at most `give` inside a wall, the distance (B, 1) that
        `position` had from the wall, and the wall's normal (B, 2)."""
        points = position / self.spec.reach + self.probes
        values = (sample(self.clearance, points) + sample(self.shifts, points))[0].T + self.shift
        cell = 2 * self.spec.reach / (self.spec.cells - 1)
        slope = (values[:, :2] - values[:, 2:]) / cell
        normal = slope * (slope.square().sum(1, keepdim=True) + 0.01).rsqrt()
        distance = values.mean(1, keepdim=True)
        return position + normal * (-give - distance).relu(), distance, normal


def _unit(angle: Tensor) -> Tensor:
    return torch.cat([angle.cos(), angle.sin()], 1)


def _unturned(vector: Tensor, facing: Tensor) -> Tensor:
    return turned(vector, torch.cat([facing[:, :1], -facing[:, 1:]], 1))
