"""ViZDoom's `my_way_home` (Kempka et al., 2016), with the game's own momentum and wall sliding."""

from __future__ import annotations

import math
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Episode, Frames
from worldclone.data.frames import resize
from worldclone.extras import needing
from worldclone.worlds.floor import Floor, Pose, wrap
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld, Policy

CELL = 16.0  # map units; every wall lies on this grid
RADIUS = 16 * math.sqrt(2)  # map units, around the player's square of side 32
TICS = 4  # of the game's 35 a second, for each action
TELEPORT_TICS = 20  # the game freezes the player for 18
FIXED_POINT = 1 << 16
RESOLUTIONS = ((160, 120), (320, 240), (640, 480), (1280, 960))
BUTTONS = ("MOVE_FORWARD", "MOVE_BACKWARD", "MOVE_LEFT", "MOVE_RIGHT", "TURN_LEFT", "TURN_RIGHT")
START_ID = 99  # a thing id that the map does not use

# Loaded over the scenario, so that nothing in it moves or ends and the player can go anywhere:
# the console's own `warp` takes only whole numbers, and no heading.
ACTORS = f"""
        actor StillArmor replaces GreenArmor {{ States {{
            Spawn:
                ARM1 A -1
                stop
        }} }}
        actor Start : TeleportDest {{ States {{
            Spawn:
                TNT1 A 2 NoDelay A_Warp(AAPTR_DEFAULT,
                    args[0] / {FIXED_POINT}.0, args[1] / {FIXED_POINT}.0, 0,
                    args[2] / {FIXED_POINT}.0,
                    WARPF_ABSOLUTEPOSITION | WARPF_ABSOLUTEANGLE | WARPF_NOCHECKPOSITION)
                stop
        }} }}"""


class Doom(PlanarWorld):
    """The scenario's map, drawn by the game. Poses are in map units."""

    # What the player covers per action at full speed.
    default_step = 33.3
    default_turn = 14.06
    stalled = 0.15  # a first step from rest covers only 0.21

    def __init__(self, settings: Settings) -> None:
        with needing(settings.name, "vizdoom"):
            import vizdoom
        self._folder = TemporaryDirectory(prefix="worldclone-doom-")
        self._game = vizdoom.DoomGame()
        files = {"DECORATE.txt": ACTORS.encode()} | self._load(vizdoom, self._game)
        _start(vizdoom, self._game, Path(self._folder.name), files, settings)
        names = ("POSITION_X", "POSITION_Y", "ANGLE")
        self._variables = [getattr(vizdoom.GameVariable, name) for name in names]
        super().__init__(settings, self._find_floor(), longest_step=self.default_step)
        self.place(self.pose)

    def _load(self, vizdoom: Any, game: Any) -> dict[str, bytes]:
        """Choose the level -> the files to load over it."""
        game.load_config(str(Path(vizdoom.scenarios_path, "my_way_home.cfg")))
        game.set_sectors_info_enabled(True)
        return {"ANIMDEFS.txt": b"texture SFALL1  pic SFALL1 tics 8  pic SFALL1 tics 8"}

    def _find_floor(self) -> Floor:
        return _floor_of(self._game.get_state().sectors)

    def place(self, pose: Pose) -> None:
        """Put the walker down, at rest."""
        values = pose.x, pose.y, math.degrees(pose.heading) % 360
        x, y, angle = (round(value * FIXED_POINT) for value in values)
        self._game.send_game_command(f"summon Start 0 {START_ID} 0 {x} {y} {angle}")
        self._press([0] * len(BUTTONS), 1)
        self._game.send_game_command(f"special Teleport_NoFog {START_ID} 1")
        self._press([0] * len(BUTTONS), TELEPORT_TICS)

    def advance(self, action: int) -> None:
        """Hold the move's keys down."""
        self._press([int(part == way) for part in self.moves[action] for way in (1, -1)], TICS)

    def _press(self, keys: list[int], tics: int) -> None:
        self._game.make_action(keys, tics)
        x, y, degrees = map(self._game.get_game_variable, self._variables)
        self.pose = Pose(x, y, wrap(math.radians(degrees)))

    def observe(self) -> Frames:
        """What the walker sees now -> frame (H, W, 3)."""
        return resize(self._game.get_state().screen_buffer.copy(), self.settings.size)

    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3). It leaves the walker where it was, but at rest."""
        frames, before = np.empty((len(poses), *self.settings.size, 3), np.uint8), self.pose
        for frame, pose in zip(frames, poses.tolist(), strict=True):
            self.place(Pose(*pose[:3]))
            frame[:] = self.observe()
        self.place(before)
        return frames

    def episode(self, rng: np.random.Generator, steps: int, policy: Policy) -> Episode:
        """Start anew and follow a policy. The game draws every step anyway."""
        return self.watched_episode(rng, steps, policy)

    def close(self) -> None:
        """End the game's process."""
        self._game.close()
        self._folder.cleanup()


def _start(
    vizdoom: Any, game: Any, folder: Path, files: dict[str, bytes], settings: Settings
) -> None:
    enough = (sides for sides in RESOLUTIONS if sides[1] >= max(settings.size))
    width, height = next(enough, RESOLUTIONS[-1])
    game.set_screen_resolution(getattr(vizdoom.ScreenResolution, f"RES_{width}X{height}"))
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_window_visible(False)
    game.set_render_hud(False)
    game.set_render_weapon(False)
    game.set_render_messages(False)
    game.set_episode_timeout(0)
    game.set_available_buttons([getattr(vizdoom.Button, name) for name in BUTTONS])
    game.set_seed(0)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    game.add_game_args(f"-file {' '.join(files)} +movebob 0 +sv_cheats 1")
    with chdir(folder):  # the game leaves files where it starts
        game.init()


def _floor_of(sectors: Any) -> Floor:
    """A cell is floor if an odd number of walls lie due west of it."""
    lines = [line for sector in sectors for line in sector.lines if line.is_blocking]
    x1, y1, x2, y2 = np.array([(line.x1, line.y1, line.x2, line.y2) for line in lines]).T
    west, south = float(x1.min() - CELL), float(y1.min() - CELL)
    x = np.arange(west + CELL / 2, x2.max() + CELL, CELL)[:, None]
    y = np.arange(south + CELL / 2, y2.max() + CELL, CELL)[:, None, None]
    crossings = (((y1 < y) != (y2 < y)) & (x1 < x)).sum(2)
    return Floor(crossings % 2 == 0, (west, south), CELL, RADIUS)
