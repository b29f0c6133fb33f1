"""MiniWorld (Chevalier-Boisvert et al., 2023), held on one map."""

from __future__ import annotations

import io
import sys
from contextlib import redirect_stdout
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Frames
from worldclone.worlds.extras import starting
from worldclone.worlds.floor import Floor, Pose
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld

CELL = 0.25  # metres; every wall of the levels in use lies on this grid
LONGEST_STEP = 0.7  # metres, as in its fast levels; from 0.8 the agent could pass through walls


class MiniWorld(PlanarWorld):
    """The package's own scene, camera and collisions. Poses are in metres; our y is its -z."""

    default_step = 0.15
    default_turn = 15.0
    _compiled: ClassVar[object] = None  # whose map the package's one display list holds

    def __init__(self, settings: Settings, level: str) -> None:
        height, width = settings.size
        libraries = "libegl1 libgl1 libgl1-mesa-dri libglu1-mesa"
        # It prints a line for each frame buffer that gets fewer samples than it asked for.
        with starting(settings.name, "miniworld", libraries), redirect_stdout(io.StringIO()):
            import pyglet

            pyglet.options["headless"] = sys.platform == "linux"
            from miniworld import envs

            self.env = getattr(envs, level)(
                obs_width=width, obs_height=height, window_width=1, window_height=1
            )
        self.env.reset(seed=int(settings.map_seed))  # the only one, as each draws a new map
        MiniWorld._compiled = self.env
        super().__init__(settings, _floor_of(self.env), LONGEST_STEP)

    def allows(self, target: Pose) -> bool:
        """MiniWorld's own test against walls and objects."""
        agent = self.env.agent
        return not self.env.intersect(agent, (target.x, 0.0, -target.y), agent.radius)

    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3)."""
        if MiniWorld._compiled is not self.env:
            self.env.shadow_window.switch_to()
            self.env._render_static()
            MiniWorld._compiled = self.env
        frames = np.empty((len(poses), *self.settings.size, 3), np.uint8)
        for frame, (x, y, heading) in zip(frames, poses.tolist(), strict=True):
            self.env.agent.pos, self.env.agent.dir = np.array([x, 0.0, -y]), heading
            frame[:] = self.env.render_obs()
        return frames

    def close(self) -> None:
        """Close the environment."""
        self.env.close()


def _floor_of(env: Any) -> Floor:
    """The rooms, less every cell that an object touches. It guides the explorer."""
    xs = np.arange(env.min_x - CELL / 2, env.max_x + CELL, CELL)
    ys = np.arange(-env.max_z - CELL / 2, -env.min_z + CELL, CELL)
    x, y = np.meshgrid(xs, ys)
    walls = np.ones(x.shape, bool)
    for room in env.rooms:
        walls &= ~((room.min_x < x) & (x < room.max_x) & (room.min_z < -y) & (-y < room.max_z))
    for thing in env.entities:
        if thing is not env.agent:
            gap_x = np.maximum(abs(x - thing.pos[0]) - CELL / 2, 0)
            gap_y = np.maximum(abs(y + thing.pos[2]) - CELL / 2, 0)
            walls |= np.hypot(gap_x, gap_y) < thing.radius
    origin = float(env.min_x - CELL), float(-env.max_z - CELL)
    return Floor(walls, origin, CELL, env.agent.radius)
