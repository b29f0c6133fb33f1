"""Policies that collect data. Each yields actions for ever and watches the pose in between."""

from __future__ import annotations

import heapq
import math
import random
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol

import numpy as np

from worldclone.worlds.floor import Cell, Floor, Pose, wrap
from worldclone.worlds.moves import MOVES, Move

ACTION_NOISE = 0.08  # share of a journey's actions that are drawn at random
COST_NOISE = 1.0  # the most that is added to a cell's cost, so that routes differ
GOAL_REACH = (8, 50)  # steps; a goal lies within a reach drawn log-uniformly from these
CONTACT_SHARE = 0.11  # share of all actions that walls should refuse; a walk lags a little behind
OTHER_GAIT_SHARE = 0.3  # share of wall visits made backwards or sideways, where the moves allow
SLACK = math.radians(20)  # how far the heading may point off the next waypoint
LONGEST_CHARGE = 30  # steps towards a wall before giving up
GLANCE_SHARE, LONGEST_GLANCE = 0.1, 3  # of the actions; looks in a row
RANDOM_FORWARD_SHARE = 0.25  # of the random walk's actions, on top of a uniform draw
FORWARD_RUN, OTHER_RUN = 5, 3  # steps for which `wander` holds an action, on average


class Walker(Protocol):
    """What a policy may know."""

    floor: Floor
    pose: Pose
    moves: list[Move]
    looks: list[int]
    step_length: float
    turn_angle: float
    stalled: ClassVar[float]


def within_reach(floor: Floor, start: Cell, reach: int) -> list[Cell]:
    """The cells to which a route of at most `reach` cells leads."""
    found, rim = {start}, {start}
    for _ in range(reach):
        rim = {near for cell in rim for near in floor.exits(cell)} - found
        found |= rim
    return sorted(found)


def noisy_a_star(floor: Floor, start: Cell, goal: Cell, rng: random.Random) -> list[Cell]:
    """A nearly shortest route that leaves out `start`; empty if there is none."""
    frontier = [(0.0, 0.0, start, start)]
    came_from: dict[Cell, Cell] = {}
    while frontier and goal not in came_from:
        _, cost, here, before = heapq.heappop(frontier)
        if here in came_from:
            continue
        came_from[here] = before
        for near in floor.exits(here):
            if near not in came_from:
                total = cost + 1 + COST_NOISE * rng.random()
                remaining = abs(near[0] - goal[0]) + abs(near[1] - goal[1])
                heapq.heappush(frontier, (total + remaining, total, near, here))
    route = []
    while goal in came_from and goal != start:
        route.append(goal)
        goal = came_from[goal]
    return route[::-1]


class Planner:
    """Random goals on the floor plan, and routes to them."""

    def __init__(self, walker: Walker, rng: np.random.Generator) -> None:
        self.walker = walker
        self.rng = random.Random(int(rng.integers(2**63)))  # ten times NumPy's speed on scalars

    def cell(self) -> Cell:
        """The nearest cell in whose middle the walker fits."""
        return self.walker.floor.nearest_roomy(*self.walker.pose[:2])

    def choose_goal(self) -> Cell:
        """Mostly a near cell: routes to far ones crowd the main passages and starve dead ends."""
        steps = math.exp(self.rng.uniform(*map(math.log, GOAL_REACH)))
        reach = math.ceil(steps * self.walker.step_length / self.walker.floor.cell)
        return self.rng.choice(within_reach(self.walker.floor, self.cell(), reach))

    def route(self, goal: Cell) -> list[Cell]:
        """From where the walker is now."""
        return noisy_a_star(self.walker.floor, self.cell(), goal, self.rng)


class Explorer(Planner):
    """The paper's noisy A* between random goals, with visits to the walls along the way.

    A visit walks into a wall in a random direction, then turns and tries again until the way is
    free. So every refused step aims at a new point, and the last free one grazes the wall.
    """

    def __init__(self, walker: Walker, rng: np.random.Generator) -> None:
        super().__init__(walker, rng)
        moves = walker.moves
        self.forward = moves.index(MOVES["forward"])
        self.gaits = [i for i, move in enumerate(moves) if move.travels and not move.turn]
        self.turns = {
            move.turn: i for i, move in enumerate(moves) if move.turn and not move.travels
        }
        self.curves = {move.turn: i for i, move in enumerate(moves) if move.turn and move.travels}
        self.looks = [i for i, look in enumerate(walker.looks) if look]
        self.taken = self.refused = 0
        self.blocked = False

    def __iter__(self) -> Iterator[int]:
        while True:
            before = self.taken
            yield from self.journey(self.choose_goal())
            if self.taken == before or self.wants_contact():
                yield from self.visit_wall()

    def act(self, action: int) -> Iterator[int]:
        """Take an action, perhaps after a glance up or down, and note whether it was refused."""
        if self.looks and self.rng.random() < GLANCE_SHARE:
            yield from [self.rng.choice(self.looks)] * self.rng.randint(1, LONGEST_GLANCE)
        before = self.walker.pose
        yield action
        moved = math.dist(before[:2], self.walker.pose[:2])
        least = self.walker.stalled * self.walker.step_length
        self.blocked = self.walker.moves[action].travels and moved < least
        self.taken += 1
        self.refused += self.blocked

    def wants_contact(self) -> bool:
        """Whether walls have refused less than their share so far."""
        return self.refused < CONTACT_SHARE * self.taken

    def turn(self, side: int) -> int:
        """The action that turns to one side (left is 1), or the only one that turns."""
        return self.turns[side if side in self.turns else -side]

    def journey(self, goal: Cell) -> Iterator[int]:
        """Walk to a cell, and plan again after each wall on the way."""
        for _ in range(4):  # a goal that four attempts miss is given up
            for cell in self.route(goal):
                yield from self.approach(cell)
                if self.blocked:
                    yield from self.turn_free(self.forward)
                    break
                if self.refused + 3 < CONTACT_SHARE * self.taken:  # a visit makes about three
                    yield from self.visit_wall()
                    break
            else:
                return

    def approach(self, cell: Cell) -> Iterator[int]:
        """Steer for a random point in a cell, until it is near or a wall is hit."""
        walker, rng = self.walker, self.rng
        spread = max(walker.floor.cell / 2 - walker.floor.radius, 0.0)
        x, y = (mid + rng.uniform(-spread, spread) for mid in walker.floor.centre(cell))
        near = max(1.5 * walker.step_length, 2 * walker.floor.radius)
        slack = max(SLACK, 0.6 * walker.turn_angle)
        patience = (
            3 * (walker.floor.cell + near) / walker.step_length + math.tau / walker.turn_angle
        )
        self.blocked = False
        for _ in range(int(patience)):
            pose = walker.pose
            if self.blocked or math.hypot(x - pose.x, y - pose.y) < near:
                return
            error = wrap(math.atan2(y - pose.y, x - pose.x) - pose.heading)
            side = 1 if error > 0 else -1
            if rng.random() < ACTION_NOISE:
                yield from self.act(rng.randrange(len(walker.moves)))
            elif abs(error) < slack:
                yield from self.act(self.forward)
            elif abs(error) < 2 * slack and side in self.curves:
                yield from self.act(self.curves[side])
            else:
                yield from self.act(self.turn(side))

    def visit_wall(self) -> Iterator[int]:
        """Turn by up to a right angle, walk until a wall refuses, and turn free of it."""
        rng = self.rng
        gait = rng.choice(self.gaits) if rng.random() < OTHER_GAIT_SHARE else self.forward
        turn = self.turn(rng.choice((-1, 1)))
        for _ in range(round(rng.uniform(0, math.pi / 2) / self.walker.turn_angle)):
            yield from self.act(turn)
        for _ in range(LONGEST_CHARGE):
            yield from self.act(gait)
            if self.blocked:
                yield from self.turn_free(gait)
                return

    def turn_free(self, gait: int) -> Iterator[int]:
        """Keep turning one way, trying `gait` after every few turns, until it succeeds."""
        turn = self.turn(self.rng.choice((-1, 1)))
        for _ in range(math.ceil(math.tau / self.walker.turn_angle)):
            for _ in range(self.rng.randint(1, 2 if self.wants_contact() else 4)):
                yield from self.act(turn)
            yield from self.act(gait)
            if not self.blocked:
                return


def explore(walker: Walker, rng: np.random.Generator) -> Iterator[int]:
    """Cover the floor, the headings and the walls."""
    return iter(Explorer(walker, rng))


def random_walk(walker: Walker, rng: np.random.Generator) -> Iterator[int]:
    """Ignore the map and favour going forward, which keeps bumping into walls."""
    forward = walker.moves.index(MOVES["forward"])
    while True:
        drawn = int(rng.integers(len(walker.moves)))
        yield forward if rng.random() < RANDOM_FORWARD_SHARE else drawn


def wander(walker: Walker, rng: np.random.Generator) -> Iterator[int]:
    """Ignore the map and hold each action for a while, even against a wall."""
    forward = walker.moves.index(MOVES["forward"])
    while True:
        drawn = int(rng.integers(len(walker.moves)))
        action = forward if rng.random() < RANDOM_FORWARD_SHARE else drawn
        yield from [action] * rng.geometric(1 / (FORWARD_RUN if action == forward else OTHER_RUN))


POLICIES: dict[str, Callable[[Walker, np.random.Generator], Iterator[int]]] = {
    "explore": explore,
    "random": random_walk,
    "wander": wander,
}
