"""Metropolis sampling of the boxes that explain which steps were blocked. In steps.

Misjudged steps grow with the free parameters per contact. So the prior favours few boxes that
share a direction, a radius and the lines of their sides, wherever the contacts allow it. Births
and deaths are a search, not reversible jumps, so the samples only approximate the posterior.
"""

import math
from collections.abc import Iterator

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.collision.boxes import (
    ALIGNED,
    DIRECTION,
    HALF_X,
    HALF_Y,
    NOTHING,
    RADIUS,
    ROUNDING,
    SOFTNESS,
    TILT,
    Evidence,
    Window,
    X,
    Y,
    bounds,
    kernel,
    log_likelihood,
    outline,
    replace,
)
from worldclone.survey.geometry.se2 import Mask

PROPOSALS, MOST_PROPOSALS = 48, 8000
"""In a round, for each box and for all together."""
BIRTHS = 500
"""Tried in a round."""
BIRTH_NATS, BOX_NATS = 3.0, 2.0
"""The log likelihood that a box must gain to be born, and to be sure of staying."""
BARRED_NATS = 30.0
"""A proposal that the prior dislikes this much is not tried."""
STRAY = 2.0
"""How far beyond all points a centre may lie. Nothing else holds a wall's hidden sides."""
LEAST_HALF = 0.15
SIZE_SCALE = 0.1
"""The prior is flat in the log of this plus a thing's half side."""
MOST_TILT = ALIGNED + 1.0
ROUNDINGS = (-6.0, 1.5)
COLLINEAR_ODDS, COLLINEAR_WIDTH = 40.0, 0.004
"""How much likelier a side is on the line of another, and how near counts as on it."""
LEAST_SOFTNESS = 0.002


def sample_boxes(
    evidence: Evidence, direction: float, rounds: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """One chain's boxes (n, 6) and what they share (3,), after each round. `direction` is rough."""
    boxes: Floats = np.empty((0, 6))
    shared = np.array([direction, 0.5, 0.05])
    evidence.cover[:] = 0
    for done in range(rounds):
        # Sides that are tied early would hold on to an error in the direction.
        early = done < rounds / 3
        boxes = np.concatenate([boxes, _births(evidence, shared, rng)])
        each = min(PROPOSALS, 1 + MOST_PROPOSALS // max(len(boxes), 1))
        draws = rng.random((len(boxes), each, 6))
        _reshape(evidence, boxes, shared, 0.0 if early else COLLINEAR_ODDS, draws)
        boxes = boxes[np.argsort(boxes[:, HALF_X] + boxes[:, HALF_Y])]
        affordable = BOX_NATS + rng.exponential(size=len(boxes))
        boxes = boxes[~_toggle(evidence, boxes, shared, -affordable)]
        if done > rounds / 20 and (early or done % 2):
            boxes, shared = _share(evidence, boxes, shared, rng)
        yield boxes, shared


def _share(
    evidence: Evidence, boxes: Floats, shared: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """One Metropolis step in each of the shared parameters."""
    current = log_likelihood(evidence, boxes, shared)
    for change in np.diag([0.004, 0.2, shared[SOFTNESS] / 2]):
        change = change * rng.normal() * 10 ** -rng.random()
        trial, held = shared + change, boxes.copy()
        held[np.abs(boxes[:, TILT]) > ALIGNED, TILT] -= change[DIRECTION]
        held[:, TILT] = held[:, TILT].clip(-MOST_TILT, MOST_TILT)
        if trial[RADIUS] >= 0 and trial[SOFTNESS] >= LEAST_SOFTNESS:
            score = log_likelihood(evidence, held, trial)
            if score - current > -rng.exponential():
                boxes, shared, current = held, trial, score
    log_likelihood(evidence, boxes, shared)
    return boxes, shared


def _births(evidence: Evidence, shared: Floats, rng: np.random.Generator) -> Floats:
    """Small boxes that just cover a blocked point which no box covers yet."""
    bare = np.flatnonzero(~evidence.free & (evidence.cover < 0.5))
    count = min(BIRTHS, 20 * len(bare))
    halves = max(shared[RADIUS], LEAST_HALF) + rng.random((count, 2)) ** 4
    depths = halves.min(1) * 100 ** -rng.random(count)
    angles = shared[DIRECTION] + np.pi / 2 * rng.integers(4, size=count)
    angles += rng.uniform(-1, 1, count) * rng.integers(2, size=count)
    inward = np.column_stack([np.cos(angles), np.sin(angles)]) * (halves.min(1) - depths)[:, None]
    centres = evidence.points[rng.choice(bare, count)] + inward
    tilts, roundings = rng.uniform((-MOST_TILT, ROUNDINGS[0]), (MOST_TILT, 0), (count, 2)).T
    boxes = np.column_stack([centres, halves, tilts, roundings])
    return boxes[_toggle(evidence, boxes, shared, np.full(count, BIRTH_NATS))]


@kernel
def _toggle(evidence: Evidence, boxes: Floats, shared: Floats, needed: Floats) -> Mask:
    """Which boxes are added in turn, for the `needed` gain, or removed if that is negative."""
    done = np.empty(len(boxes), np.bool_)
    for k in range(len(boxes)):
        shape = outline(boxes[k], shared)
        old, new = (NOTHING, shape) if needed[k] > 0 else (shape, NOTHING)
        done[k] = replace(evidence, old, new, bounds(shape), shared[SOFTNESS], needed[k])
    return done


@kernel
def _reshape(evidence: Evidence, boxes: Floats, shared: Floats, odds: float, draws: Floats) -> None:
    """Metropolis steps for each box in turn, from uniform draws (boxes, proposals, 6)."""
    trial = np.empty(6)
    for k in range(len(boxes)):
        box = boxes[k]
        old, prior = outline(box, shared), _log_prior(box, boxes, k, shared, odds)
        for proposal in range(draws.shape[1]):
            for column in range(6):
                trial[column] = box[column]
            window = _propose(trial, shared, draws[k, proposal])
            new, new_prior = outline(trial, shared), _log_prior(trial, boxes, k, shared, odds)
            needed = prior - new_prior + math.log(draws[k, proposal, 5])
            if max(abs(trial[X]), abs(trial[Y])) > evidence.reach + STRAY:
                continue
            if new == old or needed > BARRED_NATS:
                accepted = needed < 0
            else:
                accepted = replace(evidence, old, new, window, shared[SOFTNESS], needed)
            if accepted:
                old, prior = new, new_prior
                for column in range(6):
                    box[column] = trial[column]


@kernel
def _propose(box: Floats, shared: Floats, draws: Floats) -> Window:
    """Changes the box by a random amount on a random scale, and says where its outline changed."""
    old, kind = outline(box, shared), draws[0]
    x, y, half_x, half_y, cos, sin, radius = old
    amount = (2 * draws[1] - 1) * 0.015 * 500 ** draws[2]
    axis, sign = int(4 * draws[3]) % 2, math.copysign(1.0, draws[3] - 0.5)
    out_x, out_y = (-sign * sin, sign * cos) if axis else (sign * cos, sign * sin)
    if kind < 0.75:  # one side
        half = box[HALF_X + axis]
        box[X], box[Y] = x + out_x * amount / 2, y + out_y * amount / 2
        box[HALF_X + axis] += amount / 2
        if outline(box, shared)[6] == radius:
            middle, depth = half + (amount - radius) / 2, (abs(amount) + radius) / 2
            half_x, half_y = (half_x, depth) if axis else (depth, half_y)
            return bounds((x + out_x * middle, y + out_y * middle, half_x, half_y, cos, sin, 0.0))
    elif kind < 0.8:
        box[X], box[Y] = x + out_x * amount / 8, y + out_y * amount / 8
    elif kind < 0.87:  # the corners, with the sides following so that a disc can form
        box[ROUNDING] += amount
        grown = (outline(box, shared)[6] - radius) * 0.3 * draws[4]
        box[HALF_X] += grown
        box[HALF_Y] += grown
    else:  # a turn about some point of one side
        box[TILT] += amount if kind < 0.93 else amount / (4 * max(half_x, half_y))
        along = 2 * draws[4] - 1
        u, v = (along * half_x, sign * half_y) if axis else (sign * half_x, along * half_y)
        turned = outline(box, shared)
        box[X] += u * (cos - turned[4]) - v * (sin - turned[5])
        box[Y] += u * (sin - turned[5]) + v * (cos - turned[4])
    a, b = bounds(old), bounds(outline(box, shared))
    return min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3])


@kernel
def _log_prior(box: Floats, boxes: Floats, own: int, shared: Floats, odds: float) -> float:
    """Of one box, given all but `boxes[own]`."""
    if abs(box[TILT]) > MOST_TILT or not ROUNDINGS[0] < box[ROUNDING] < ROUNDINGS[1]:
        return -np.inf
    total = 0.0
    for half in (box[HALF_X], box[HALF_Y]):
        if half < LEAST_HALF:
            return -np.inf
        # Nothing is thinner than the agent, but its radius is not known for sure.
        thing = half - shared[RADIUS]
        total += min(thing, 0.0) / 0.02 - math.log(SIZE_SCALE + max(thing, 0.0))
    if not odds or abs(box[TILT]) > ALIGNED:
        return total
    cos, sin = math.cos(shared[DIRECTION]), math.sin(shared[DIRECTION])
    for axis in range(2):
        ahead = behind = 1.0
        for k in range(len(boxes)):
            shift = (boxes[k, X] - box[X]) * cos + (boxes[k, Y] - box[Y]) * sin
            wider = boxes[k, HALF_X + axis] - box[HALF_X + axis]
            near = abs(abs(shift) - abs(wider)) < 2 * COLLINEAR_WIDTH
            if near and k != own and abs(boxes[k, TILT]) <= ALIGNED:
                ahead += odds * max(1 - abs(wider + shift) / (2 * COLLINEAR_WIDTH), 0.0)
                behind += odds * max(1 - abs(wider - shift) / (2 * COLLINEAR_WIDTH), 0.0)
        total += math.log(ahead * behind)
        cos, sin = -sin, cos
    return total
