"""The levels of Freedoom that ViZDoom ships, without anything that moves."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from worldclone.data.errors import check_choice
from worldclone.extras import needing
from worldclone.worlds.doom.game import Doom
from worldclone.worlds.doom.level import Level, level_names
from worldclone.worlds.doom.terrain import Terrain
from worldclone.worlds.floor import Floor
from worldclone.worlds.settings import Settings

GAMES = ("freedoom1.wad", "freedoom2.wad")
NO_ANIMATIONS = b"\xff"  # an ANIMATED lump that ends at once


class Freedoom(Doom):
    """The world of `freedoom:MAP`."""

    def __init__(self, settings: Settings) -> None:
        with needing(settings.name, "vizdoom"):
            import vizdoom
        paths = [Path(vizdoom.__file__).with_name(game) for game in GAMES]
        games = {name: path for path in paths for name in level_names(path)}
        name = settings.argument.upper()
        check_choice(settings.name, name, games)
        self._path, self._level = games[name], Level(games[name], name)
        self._terrain = Terrain(self._level)
        self._height = vizdoom.GameVariable.CAMERA_POSITION_Z
        super().__init__(replace(settings, name=f"freedoom:{name}"))

    def _load(self, vizdoom: Any, game: Any) -> dict[str, bytes]:
        game.set_doom_game_path(str(self._path))
        game.set_doom_map(self._level.name)
        return {"level.wad": self._level.wad(), "ANIMATED.lmp": NO_ANIMATIONS}

    def _find_floor(self) -> Floor:
        return self._terrain

    def full_pose(self) -> tuple[float, ...]:
        """x, y, heading, the camera's height, and its pitch of 0."""
        return *self.pose, self._game.get_game_variable(self._height), 0.0
