"""A walker that is driven by speed and turn rate, with lag and sliding, and policies for it."""

from __future__ import annotations

import cmath
import math
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from worldclone.worlds.explorer import FORWARD_RUN, Planner, Walker
from worldclone.worlds.floor import Floor, Pose, wrap
from worldclone.worlds.moves import Move

SUBSTEP = 0.25  # of the walker's radius, at most
DEFLECTIONS = 16  # angles up to a right one, at which a blocked walker tries to slide
BISECTIONS = 6

LOOKAHEAD = 3  # steps; the driver steers for a point of its route that is this far away
STEERING_GAIN = 0.4  # share of the heading's error that it asks to turn in one step
TREMOR, TREMOR_MEMORY = 0.2, 0.7  # the spread of its commands' noise; what a step keeps of that
CRUISE = (0.5, 1.0)  # of the top speed, drawn for each journey
PATIENCE = 4  # steps against a wall before it backs off
CHARGE_SHARE, LONGEST_CHARGE = 0.3, 12  # of the journeys end by driving on blindly; steps
WANDER_SPEEDS = (-0.4, 1.0)

Command = NDArray[np.float32]
"""(2,): speed ahead and turn rate to the left, each from -1 to 1."""


class Drive:
    """Speeds follow the commands of `delay` steps ago, and keep a share of their last value."""

    def __init__(self, floor: Floor, step: float, turn: float, inertia: float, delay: int) -> None:
        self.floor, self.inertia, self.delay = floor, inertia, delay
        self.tops = np.array([step, step, turn])  # ahead, aside and around, for one step
        self.stop()

    def stop(self) -> None:
        """Come to rest, and forget the commands that are on their way."""
        self.speeds = np.zeros(3)
        self.waiting = deque([np.zeros(3)] * self.delay)

    def advance(self, pose: Pose, command: Move | tuple[float, float, float]) -> Pose:
        """Where one step leads. The command is ahead, aside and turn, each from -1 to 1."""
        self.waiting.append(np.clip(command, -1.0, 1.0) * self.tops)
        self.speeds = self.inertia * self.speeds + (1 - self.inertia) * self.waiting.popleft()
        ahead, aside, turn = self.speeds.tolist()
        parts = math.ceil(self.tops[0] / (SUBSTEP * self.floor.radius))
        place = complex(pose.x, pose.y)
        for part in range(parts):
            heading = pose.heading + turn * (part + 0.5) / parts
            place = slide(self.floor, place, complex(ahead, aside) * cmath.rect(1 / parts, heading))
        return Pose(place.real, place.imag, wrap(pose.heading + turn))


def slide(floor: Floor, place: complex, motion: complex) -> complex:
    """Move by a short motion's projection on the nearest direction that is free."""

    def end(angle: float) -> complex:
        return place + motion * cmath.rect(math.cos(angle), angle)

    def is_free(angle: float) -> bool:
        return floor.fits(end(angle).real, end(angle).imag)

    if is_free(0):
        return end(0)
    unit = math.pi / 2 / DEFLECTIONS
    for angle in (side * k * unit for k in range(1, DEFLECTIONS) for side in (1, -1)):
        if is_free(angle):
            blocked = angle - math.copysign(unit, angle)
            for _ in range(BISECTIONS):
                middle = (angle + blocked) / 2
                angle, blocked = (middle, blocked) if is_free(middle) else (angle, middle)
            return end(angle)
    return place


class Driver(Planner):
    """Pure pursuit of the explorer's routes with an unsteady hand. It backs off from walls."""

    def __init__(self, walker: Walker, rng: np.random.Generator) -> None:
        super().__init__(walker, rng)
        self.tremor = [0.0, 0.0]
        self.stalled = 0  # steps in a row

    def __iter__(self) -> Iterator[Command]:
        while True:
            yield from self.journey(self.rng.uniform(*CRUISE))
            charge = LONGEST_CHARGE if self.rng.random() < CHARGE_SHARE else 1
            yield from self.hold(1, self.rng.uniform(-0.3, 0.3), charge)
            if self.stalled >= PATIENCE:
                self.stalled = 0
                yield from self.hold(-0.5, self.rng.choice((-1, 1)), self.rng.randint(2, 8))
                self.stalled = 0

    def act(self, speed: float, turn: float) -> Iterator[Command]:
        """Give a command, with noise, and count the steps that get nowhere."""
        fresh = TREMOR * math.sqrt(1 - TREMOR_MEMORY**2)
        self.tremor = [TREMOR_MEMORY * old + self.rng.gauss(0, fresh) for old in self.tremor]
        before = self.walker.pose
        yield np.add((speed, turn), self.tremor).clip(-1, 1).astype(np.float32)
        moved = math.dist(before[:2], self.walker.pose[:2]) / self.walker.step_length
        self.stalled = self.stalled + 1 if moved < self.walker.stalled * speed else 0

    def hold(self, speed: float, turn: float, steps: int) -> Iterator[Command]:
        """One command for some steps, or until a wall holds the walker."""
        for _ in range(steps):
            yield from self.act(speed, turn)
            if self.stalled >= PATIENCE:
                return

    def journey(self, cruise: float) -> Iterator[Command]:
        """Drive to a random goal, or until a wall holds the walker."""
        walker = self.walker
        near = max(LOOKAHEAD * walker.step_length, 2 * walker.floor.radius)
        patience = int(4 * near / walker.step_length + math.tau / walker.turn_angle)
        for x, y in map(walker.floor.centre, self.route(self.choose_goal())):
            for _ in range(patience):
                pose = walker.pose
                if math.hypot(x - pose.x, y - pose.y) < near:
                    break
                error = wrap(math.atan2(y - pose.y, x - pose.x) - pose.heading)
                turn = min(max(STEERING_GAIN * error / walker.turn_angle, -1), 1)
                yield from self.act(cruise * max(math.cos(error), 0) ** 2, turn)
                if self.stalled >= PATIENCE:
                    return


def _blind(rng: np.random.Generator, run: float) -> Iterator[Command]:
    """Random commands that favour driving ahead, each held for `run` steps on average."""
    while True:
        command = np.array([rng.uniform(*WANDER_SPEEDS), rng.uniform(-1, 1)], np.float32)
        yield from [command] * rng.geometric(1 / run)


DRIVERS: dict[str, Callable[[Walker, np.random.Generator], Iterator[Command]]] = {
    "explore": lambda walker, rng: iter(Driver(walker, rng)),
    "random": lambda walker, rng: _blind(rng, 1),
    "wander": lambda walker, rng: _blind(rng, FORWARD_RUN),
}
