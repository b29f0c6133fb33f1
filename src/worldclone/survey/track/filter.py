"""Following a vehicle along its track: sequence matching proposes, and a Kalman filter fuses."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2, wrap
from worldclone.survey.optim.frame_graph import Edges

MEMORY = 0.75
"""The share of a sequence's cost that it keeps from frame to frame."""
OTHER_SPEED = 0.02
"""What it costs to stay at a keyframe, or to pass over one."""
VOTERS = 8
SAME_PLACE = 8.0
"""In steps, a radian counting as many."""
FIRST_SIGMAS = np.array([3.0, 3.0, 0.3, 0.1])
SPEED_SIGMA = 0.015
"""Of its change in a step."""
SHARPNESS = 6
"""A place is less likely by this power of its cost."""
UNRELATED = 0.6
"""At this mean squared distance between descriptors, the best place has half the confidence."""


class Proposals(NamedTuple):
    poses: SE2
    confidence: Floats


def propose(features: Tensor, keyframes: Tensor, poses: SE2) -> Proposals:
    """For each frame (C, D), from those up to it, by dynamic time warping along the keyframes."""
    costs, found, sure = np.zeros(len(keyframes)), [], []
    weight, latents = 0.0, poses.latents() * (1, 1, SAME_PLACE, SAME_PLACE)
    for own in features:
        slipped = np.minimum(costs, np.roll(costs, 2)) + OTHER_SPEED
        distances = torch.cdist(own[None], keyframes)[0].square().cpu().numpy()
        costs = distances + MEMORY * np.minimum(np.roll(costs, 1), slipped) + 1e-4
        weight, best = 1 + MEMORY * weight, costs.argmin()
        squares = np.square(latents - latents[best]).sum(1)
        near = squares < SAME_PLACE**2
        voters = np.flatnonzero(near)[np.argsort(costs[near])[:VOTERS]]
        shares = (costs[best] / costs[voters]) ** SHARPNESS
        found.append(shares @ latents[voters] / shares.sum())
        far = squares > (3 * SAME_PLACE) ** 2
        rival = (costs[best] / costs[far].min(initial=np.inf)) ** SHARPNESS
        sure.append(1 / (1 + rival) / (1 + (costs[best] / weight / UNRELATED) ** SHARPNESS))
    return Proposals(SE2.from_latents(np.array(found)), np.array(sure))


def fuse(steps: Edges, seen: SE2, covariance: Floats) -> tuple[SE2, Floats]:
    """The steps (C,) into each frame, and poses (C,) with their `covariance` (C, 3, 3) → each
    frame's pose from those up to it, and the speed (C,) by which to multiply the steps."""
    states, state, spread = [], np.zeros(4), np.eye(4)
    noises = np.linalg.inv(steps.information)
    for t, (measured, (ahead, left, turn)) in enumerate(
        zip(seen.to_array(), steps.motions, strict=True)
    ):
        stride, axes = (
            np.exp(1j * state[2]) * complex(ahead, left),
            SE2.from_array(state[:3]).rotations(),
        )
        jacobian = np.eye(4)
        jacobian[:2, 2:] = [
            [-state[3] * stride.imag, stride.real],
            [state[3] * stride.real, stride.imag],
        ]
        state = state + np.array([state[3] * stride.real, state[3] * stride.imag, turn, 0])
        spread = jacobian @ spread @ jacobian.T
        spread[:3, :3] += axes @ noises[t] @ axes.T
        spread[3, 3] += SPEED_SIGMA**2
        gap = measured - state[:3]
        gap[2] = wrap(gap[2])
        if t == 0 or np.linalg.norm(gap * (1, 1, SAME_PLACE)) > 2 * SAME_PLACE:
            state, spread, gap = np.append(measured, 1), np.diag(FIRST_SIGMAS**2), 0 * gap
        gain = spread[:, :3] @ np.linalg.inv(spread[:3, :3] + covariance[t])
        state, spread = state + gain @ gap, spread - gain @ spread[:3]
        states.append(state)
    return SE2.from_array(np.array(states)[:, :3]), np.array(states)[:, 3]
