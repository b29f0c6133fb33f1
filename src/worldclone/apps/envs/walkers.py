"""A batch of walkers with poses, in a clone or in its source.

A pose here is x, y and a counterclockwise heading, in steps on the simulator's own map.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from worldclone.apps.envs.geodesics import Geodesics
from worldclone.apps.real import source_world
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.errors import InputError
from worldclone.data.frames import Size, resize
from worldclone.simulation.alignment import Points
from worldclone.simulation.axes import Axes
from worldclone.worlds import PlanarWorld
from worldclone.worlds.floor import Pose

Flags = NDArray[np.bool_]


class Walkers(Protocol):
    geodesics: Geodesics

    def place(self, chosen: Flags, poses: Floats) -> None:
        """Put the chosen walkers down at rest. The first call chooses all."""

    def step(self, actions: Actions) -> None: ...

    def poses(self) -> Floats: ...

    def frames(self, size: Size) -> Frames: ...

    def depths(self, size: Size) -> Floats:
        """In steps."""

    def close(self) -> None: ...


class CloneWalkers:
    state: CloneState

    def __init__(self, clone: Clone) -> None:
        self.clone, ground = clone, clone.ground("PointNav-v0")
        self.geodesics = Geodesics(ground.is_free, *ground.bounds())

    def place(self, chosen: Flags, poses: Floats) -> None:
        fresh = self.clone.place(self.clone.info.axes.poses(Axes().latents(poses))).bare()
        self.state = fresh if chosen.all() else self.state.replacing(chosen, fresh)

    def step(self, actions: Actions) -> None:
        self.state = self.clone.step(self.state, actions)

    def poses(self) -> Floats:
        return Axes().poses(self.state.latent)

    def frames(self, size: Size) -> Frames:
        return self.clone.decode(self.state, max(size))

    def depths(self, size: Size) -> Floats:
        return self.clone.depth(self.state, max(size)) / self.clone.info.axes.scale

    def close(self) -> None:
        """A clone holds nothing open."""


class SourceWalkers:
    """A simulator for each walker."""

    def __init__(self, clone: Clone, count: int, depth: bool, trust: bool) -> None:
        first = source_world(clone, trust)
        if not isinstance(first, PlanarWorld) or (depth and not hasattr(first, "depth")):
            first.close()
            lack = "depth" if isinstance(first, PlanarWorld) else "floor plan"
            fix = "Leave out depth." if lack == "depth" else "Navigate in the clone."
            raise InputError(clone, f"its source has no {lack}", fix)
        self.worlds: list[Any] = [first, *(source_world(clone, trust) for _ in range(count - 1))]
        self._step, self._floor = first.step_length, first.floor
        west, east, south, north = np.divide(first.floor.extent, self._step)
        self.geodesics = Geodesics(self._is_free, complex(west, south), complex(east, north))

    def place(self, chosen: Flags, poses: Floats) -> None:
        for row, pose in zip(np.flatnonzero(chosen), poses * self._units(), strict=True):
            self.worlds[row].place(Pose(*pose.tolist()))

    def step(self, actions: Actions) -> None:
        for world, action in zip(self.worlds, actions.tolist(), strict=True):
            world.advance(world.checked(action))

    def poses(self) -> Floats:
        return np.array([world.pose for world in self.worlds]) / self._units()

    def frames(self, size: Size) -> Frames:
        return resize(np.stack([world.observe() for world in self.worlds]), size)

    def depths(self, size: Size) -> Floats:
        """Of the pixel at the middle of each new one: a mean of depths is no surface's."""
        depths = np.concatenate([world.depth([world.full_pose()]) for world in self.worlds])
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip(size, depths.shape[1:], strict=True)
        )
        return depths[:, rows[:, None], columns] / self._step

    def close(self) -> None:
        while self.worlds:
            self.worlds.pop().close()

    def _units(self) -> Floats:
        return np.array([self._step, self._step, 1])

    def _is_free(self, points: Points) -> Flags:
        fits = [self._floor.fits(z.real, z.imag) for z in (points * self._step).ravel().tolist()]
        return np.reshape(fits, points.shape)
