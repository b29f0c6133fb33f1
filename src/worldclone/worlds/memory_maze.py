"""Memory Maze (Pasukonis et al., 2022) under MuJoCo, held on one map."""

from __future__ import annotations

import math
import os
import sys
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError
from worldclone.data.frames import Size
from worldclone.worlds import views
from worldclone.worlds.extras import starting
from worldclone.worlds.floor import Floor, Pose, is_closed, walls_from_rows, wrap
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld

CELL = 2.0  # metres
WALL_HEIGHT = 1.5  # metres
BALL_RADIUS = 0.2  # metres
HIDDEN_GROUP = 3  # MuJoCo draws the geoms of groups 0 to 2
VIEW_MARGIN = 1.05  # widens the view when deciding what lies outside it


class MemoryMaze(PlanarWorld):
    """The package's own scene and camera, with a walker that we place. Poses are in metres."""

    # What the simulator's walker covers per action at full speed.
    default_step = 0.5
    default_turn = 18.4

    def __init__(self, settings: Settings, cells: int) -> None:
        _check_physics(settings)
        # `memory_maze` would choose EGL everywhere, but it exists on Linux only.
        os.environ.setdefault("MUJOCO_GL", "egl" if sys.platform == "linux" else "glfw")
        with starting(settings.name, "memory-maze", "libegl1 libgl1-mesa-dri"):
            import mujoco
            from dm_control import mjcf
            from memory_maze import tasks

            unthreaded = partial(_without_threads, tasks.composer.Environment)
            with patch.object(tasks.composer, "Environment", unthreaded):
                env = tasks._memory_maze(cells, cells // 3, math.inf, seed=settings.map_seed)
        self._mujoco = mujoco
        env.physics.free()  # we keep its task and compile one map, as each `reset` draws a new one
        walls = _draw_map(env)
        self._physics = mjcf.Physics.from_mjcf_model(env.task.root_entity.mjcf_model)
        self._model, self._data = self._physics.model.ptr, self._physics.data.ptr
        self._substeps = env.task.physics_steps_per_control_step

        height, width = settings.size
        self._renderer = self._new_renderer(settings.size)
        self._camera_id = self._model.camera("walker/egocentric").id
        half_height = math.tan(math.radians(self._model.cam_fovy[self._camera_id]) / 2)
        self._half_width = VIEW_MARGIN * half_height * width / height
        self._planes = np.flatnonzero(self._model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)

        corner = -len(walls) * CELL / 2
        floor = Floor(walls, (corner, corner), CELL, BALL_RADIUS)
        super().__init__(settings, floor, longest_step=CELL)
        self._moving = mujoco.MjData(self._model)  # kept apart, so drawing never disturbs physics
        self.place(self.pose)

    def _new_renderer(self, size: Size) -> Any:
        self._model.vis.global_.offheight, self._model.vis.global_.offwidth = size
        return self._mujoco.Renderer(self._model, *size)

    def place(self, pose: Pose) -> None:
        """Put the walker down, at rest."""
        super().place(pose)
        self._mujoco.mj_resetData(self._model, self._moving)
        self._moving.qpos = _joints(*pose)

    def advance(self, action: int) -> None:
        """Take a fixed step, or with physics drive the ball as the package's actions do."""
        if not self.settings.physics:
            super().advance(action)
            return
        move = self.moves[action]
        self._moving.ctrl = (-move.ahead, -move.turn)
        self._mujoco.mj_step(self._model, self._moving, self._substeps)
        x, y, _, steer, _ = self._moving.qpos.tolist()
        self.pose = Pose(x, y, wrap(-steer))

    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3)."""
        frames = np.empty((len(poses), *self.settings.size, 3), np.uint8)
        for frame, pose in zip(frames, poses.tolist(), strict=True):
            self._data.qpos = _joints(*pose)
            self._mujoco.mj_kinematics(self._model, self._data)
            self._mujoco.mj_camlight(self._model, self._data)
            self._model.geom_group[self._planes] = HIDDEN_GROUP * self._out_of_view()
            self._renderer.update_scene(self._data, self._camera_id)
            self._renderer.render(out=frame)
        return frames

    def _out_of_view(self) -> NDArray[np.bool_]:
        """Which planes lie wholly to one side of the view; MuJoCo would send them all to OpenGL."""
        right, _, back = self._data.cam_xmat[self._camera_id].reshape(3, 3).T
        outward = np.stack([right, -right]) + self._half_width * back
        centres = self._data.geom_xpos[self._planes] - self._data.cam_xpos[self._camera_id]
        edges = self._data.geom_xmat[self._planes].reshape(-1, 3, 3)[:, :, :2]
        reach = (np.abs(outward @ edges) * self._model.geom_size[self._planes, None, :2]).sum(2)
        return np.asarray((centres @ outward.T > reach).any(1))

    def _high_view(self, size: int) -> Frames:
        west, east, south, north = self.floor.extent
        eye = views.viewpoint(np.array([*product((west, east), (south, north), (0, WALL_HEIGHT))]))
        with self._outside((size, size), eye, views.HEADING, views.PITCH) as renderer:
            return renderer.render()

    def _top_view(self, size: Size) -> Frames:
        _, _, south, north = self.floor.extent
        eye = np.array([0, 0, 2 * WALL_HEIGHT])
        with self._outside(size, eye, math.pi / 2, math.pi / 2) as renderer:
            for lens in renderer.scene.camera:
                lens.orthographic, lens.frustum_bottom, lens.frustum_top = True, south, north
            return renderer.render()

    def _outside(self, size: Size, eye: Floats, heading: float, pitch: float) -> Any:
        """A new renderer that holds the whole scene, seen by a free camera."""
        camera = self._mujoco.MjvCamera()
        camera.lookat, camera.distance = eye, 0.0
        camera.azimuth, camera.elevation = math.degrees(heading), -math.degrees(pitch)
        self._model.vis.global_.fovy = views.FIELD_OF_VIEW
        self._model.geom_group[self._planes] = 0
        self._data.qpos = 0, 0, -WALL_HEIGHT, 0, 0  # the ball hides under the floor
        self._mujoco.mj_forward(self._model, self._data)
        renderer = self._new_renderer(size)
        renderer.update_scene(self._data, camera)
        return renderer

    def close(self) -> None:
        """Free the OpenGL context."""
        self._renderer.close()


def _without_threads(environment: Any, task: Any, **options: Any) -> Any:
    """MuJoCo's compiler keeps its threads, and a fork of this process would wait for them."""
    task.root_entity.mjcf_model.compiler.usethread = "false"
    return environment(task=task, **options)


def _draw_map(env: Any) -> NDArray[np.bool_]:
    """Draw a map as `reset` does -> walls (Y, X). At 3×3, half lack a wall and are drawn again."""
    while True:
        env.task.initialize_episode_mjcf(env.random_state)
        walls = walls_from_rows(str(env.task._maze_arena.maze.entity_layer).splitlines(), " PG")
        if is_closed(walls):
            return walls


def _joints(x: float, y: float, heading: float) -> tuple[float, ...]:
    """The walker's joints: x, y, z, steering (which counts clockwise) and roll."""
    return x, y, 0.0, -heading, 0.0


def _check_physics(settings: Settings) -> None:
    own_step = settings.step in (None, MemoryMaze.default_step)
    own_turn = settings.turn in (None, MemoryMaze.default_turn)
    if settings.physics and not (own_step and own_turn):
        raise InputError("physics", "it sets the step and the turn itself", "Leave out both.")
    if settings.physics and any(name.startswith("strafe") for name in settings.moves):
        raise InputError("physics", "the ball cannot roll sideways", "Leave out the strafe moves.")
