"""Real simulators to record from."""

from worldclone.worlds.catalogue import WORLDS, make_world, rebuild_world
from worldclone.worlds.world import PlanarWorld, World

__all__ = ["WORLDS", "PlanarWorld", "World", "make_world", "rebuild_world"]
